SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.checkpoint_blobs (
    thread_id text NOT NULL,
    checkpoint_ns text DEFAULT ''::text NOT NULL,
    channel text NOT NULL,
    version text NOT NULL,
    type text NOT NULL,
    blob bytea
);
CREATE TABLE public.checkpoint_migrations (
    v integer NOT NULL
);
CREATE TABLE public.checkpoint_writes (
    thread_id text NOT NULL,
    checkpoint_ns text DEFAULT ''::text NOT NULL,
    checkpoint_id text NOT NULL,
    task_id text NOT NULL,
    idx integer NOT NULL,
    channel text NOT NULL,
    type text,
    blob bytea NOT NULL,
    task_path text DEFAULT ''::text NOT NULL
);
CREATE TABLE public.checkpoints (
    thread_id text NOT NULL,
    checkpoint_ns text DEFAULT ''::text NOT NULL,
    checkpoint_id text NOT NULL,
    parent_checkpoint_id text,
    type text,
    checkpoint jsonb NOT NULL,
    metadata jsonb DEFAULT '{}'::jsonb NOT NULL
);
CREATE TABLE public.store (
    prefix text NOT NULL,
    key text NOT NULL,
    value jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP,
    updated_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP,
    expires_at timestamp with time zone,
    ttl_minutes integer
);
CREATE TABLE public.store_migrations (
    v integer NOT NULL
);
CREATE TABLE public.wayline_crons (
    id text NOT NULL,
    owner text NOT NULL,
    thread text,
    thread_id text,
    graph text NOT NULL,
    schedule text NOT NULL,
    zone text,
    ends double precision,
    enabled integer NOT NULL,
    payload text NOT NULL,
    request text NOT NULL,
    context text,
    task text,
    due double precision,
    last_tick double precision,
    last_thread text,
    last_run text,
    created double precision NOT NULL,
    updated double precision NOT NULL
);
CREATE TABLE public.wayline_events (
    run text NOT NULL,
    id integer NOT NULL,
    name text NOT NULL,
    data text NOT NULL
);
CREATE TABLE public.wayline_migrations (
    version integer NOT NULL
);
CREATE TABLE public.wayline_parts (
    thread text NOT NULL,
    digest text NOT NULL,
    data text NOT NULL
);
CREATE TABLE public.wayline_probe (
    data text NOT NULL
);
CREATE TABLE public.wayline_requests (
    run text NOT NULL,
    thread text NOT NULL,
    content text NOT NULL,
    key text,
    sender text NOT NULL,
    state text NOT NULL,
    retries integer NOT NULL,
    seen integer NOT NULL,
    heard double precision NOT NULL
);
CREATE TABLE public.wayline_runs (
    id text NOT NULL,
    thread text NOT NULL,
    number integer NOT NULL,
    owner text NOT NULL,
    graph text NOT NULL,
    request text NOT NULL,
    status text NOT NULL,
    cancelled integer NOT NULL,
    tries integer NOT NULL,
    checkpoint text,
    output text,
    created double precision NOT NULL,
    updated double precision NOT NULL,
    caller text,
    context text,
    abandoned integer DEFAULT 0 NOT NULL,
    due double precision
);
CREATE TABLE public.wayline_threads (
    key text NOT NULL,
    owner text NOT NULL,
    id text NOT NULL,
    graph text,
    metadata text NOT NULL,
    status text NOT NULL,
    temporary integer NOT NULL,
    epoch integer NOT NULL,
    runs integer NOT NULL,
    created double precision NOT NULL,
    updated double precision NOT NULL,
    task text,
    waiting text,
    waits text,
    stalls integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.wayline_timers (
    id text NOT NULL,
    target text NOT NULL,
    due double precision NOT NULL
);
CREATE TABLE public.wayline_webhooks (
    id text NOT NULL,
    run text NOT NULL,
    receiver text NOT NULL,
    status text NOT NULL,
    tries integer NOT NULL,
    error text,
    created double precision NOT NULL,
    due double precision NOT NULL,
    url text,
    body text
);
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', 'wayline:journal', 'header', '00000000000000000000000000000001.0.5762598659797831', 'msgpack', '\x88a6666f726d617403a5736861706587a56e6f64657392a6626573696465a4776f726ba5656467657383a95f5f73746172745f5f92a6626573696465a4776f726ba662657369646591a75f5f656e645f5fa4776f726b91a75f5f656e645f5fa7726f757465727390a56a6f696e7380a8646566657272656490a46b65797396a56173696465a66c6564676572a7726573756c7473a47461736ba57472616365a57573616765a5696e6e657280a672756e5f6964d92463363736333863342d313435652d343435362d393332392d616233633263343432323366a763617272696564c0ae6561726c6965725f77726974657390ac6861735f6272616e63686573c2aa7574635f6f666673657400a47a6f6e65a74574632f555443');
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', '', '__start__', '00000000000000000000000000000001.0.38026852088542584', 'msgpack', '\x81a47461736bd9236e6f74653a6f6e636520736c6565703a333136323234303020776169743a6561726c79');
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', '', 'usage', '00000000000000000000000000000002.0.39585749376518164', 'msgpack', '\xc71d0293b47761796c696e652e73746174652e627564676574a5557361676580');
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', '', 'trace', '00000000000000000000000000000002.0.39585749376518164', 'msgpack', '\xd40790');
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', '', 'ledger', '00000000000000000000000000000002.0.39585749376518164', 'msgpack', '\x90');
INSERT INTO public.checkpoint_blobs VALUES ('waits', 'wayline:journal', 'header', '00000000000000000000000000000001.0.38001482511856355', 'msgpack', '\x88a6666f726d617403a5736861706587a56e6f64657392a6626573696465a4776f726ba5656467657383a95f5f73746172745f5f92a6626573696465a4776f726ba662657369646591a75f5f656e645f5fa4776f726b91a75f5f656e645f5fa7726f757465727390a56a6f696e7380a8646566657272656490a46b65797396a56173696465a66c6564676572a7726573756c7473a47461736ba57472616365a57573616765a5696e6e657280a672756e5f6964d92438303863363732312d363465332d343135322d623165302d616634323963616464613463a763617272696564c0ae6561726c6965725f77726974657390ac6861735f6272616e63686573c2aa7574635f6f666673657400a47a6f6e65a74574632f555443');
INSERT INTO public.checkpoint_blobs VALUES ('waits', '', '__start__', '00000000000000000000000000000001.0.3942049764700156', 'msgpack', '\x81a47461736ba9776169743a70616964');
INSERT INTO public.checkpoint_blobs VALUES ('waits', '', 'usage', '00000000000000000000000000000002.0.5458341193290438', 'msgpack', '\xc71d0293b47761796c696e652e73746174652e627564676574a5557361676580');
INSERT INTO public.checkpoint_blobs VALUES ('waits', '', 'trace', '00000000000000000000000000000002.0.5458341193290438', 'msgpack', '\xd40790');
INSERT INTO public.checkpoint_blobs VALUES ('waits', '', 'ledger', '00000000000000000000000000000002.0.5458341193290438', 'msgpack', '\x90');
INSERT INTO public.checkpoint_migrations VALUES (0);
INSERT INTO public.checkpoint_migrations VALUES (1);
INSERT INTO public.checkpoint_migrations VALUES (2);
INSERT INTO public.checkpoint_migrations VALUES (3);
INSERT INTO public.checkpoint_migrations VALUES (4);
INSERT INTO public.checkpoint_migrations VALUES (5);
INSERT INTO public.checkpoint_migrations VALUES (6);
INSERT INTO public.checkpoint_migrations VALUES (7);
INSERT INTO public.checkpoint_migrations VALUES (8);
INSERT INTO public.checkpoint_migrations VALUES (9);
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad4-6b4b-bfff-935942add136', 'e44bce2f-63ca-79e1-d412-3f80a86b84fc', 0, 'usage', 'msgpack', '\xc7650294af6c616e6767726170682e7479706573a94f766572777269746582a576616c7565c71d0293b47761796c696e652e73746174652e627564676574a5557361676580a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad4-6b4b-bfff-935942add136', 'e44bce2f-63ca-79e1-d412-3f80a86b84fc', 1, 'trace', 'msgpack', '\xc7460294af6c616e6767726170682e7479706573a94f766572777269746582a576616c756590a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad4-6b4b-bfff-935942add136', 'e44bce2f-63ca-79e1-d412-3f80a86b84fc', 2, 'ledger', 'msgpack', '\xc7460294af6c616e6767726170682e7479706573a94f766572777269746582a576616c756590a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad4-6b4b-bfff-935942add136', 'e44bce2f-63ca-79e1-d412-3f80a86b84fc', 3, 'task', 'msgpack', '\xd9236e6f74653a6f6e636520736c6565703a333136323234303020776169743a6561726c79', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad4-6b4b-bfff-935942add136', 'e44bce2f-63ca-79e1-d412-3f80a86b84fc', 4, 'branch:to:beside', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad4-6b4b-bfff-935942add136', 'e44bce2f-63ca-79e1-d412-3f80a86b84fc', 5, 'branch:to:work', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', 'wayline:journal', '1f20931d-da6f-6c0f-bffe-d7a5fe89a917', 'bc4981ee-c97f-4e7d-9c10-70e90fda180a', 0, 'entry', 'msgpack', '\x9601a5626567616ed941776f726b3a61336262316164392d336635612d373036622d326662392d6434346639343037633164657c6272616e63683a30343531656538303863356633316631c08082a57772697465c78f0293b47761796c696e652e73746174652e777269746573a5577269746587a66e756d62657200a4746f6f6ca46e6f7465a46172677381a474657874a46f6e6365a6737461747573a7756e6b6e6f776ea36b6579d92463653637313134642d373432622d326131382d643930322d633931306465333765346435a47061746891a4776f726ba26174cb41dacf4bec7c7a37aa636865636b706f696e74d92431663230393331642d646164382d363465322d383030302d663366376636653364323438', '');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad8-64e2-8000-f3f7f6e3d248', 'a4d09d87-a308-8c36-9056-7e23f93cf93d', 0, 'usage', 'msgpack', '\xc71d0293b47761796c696e652e73746174652e627564676574a5557361676580', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad8-64e2-8000-f3f7f6e3d248', 'a4d09d87-a308-8c36-9056-7e23f93cf93d', 1, 'trace', 'msgpack', '\x91c8012a0293b37761796c696e652e73746174652e7472616365a5566973697488a26174cb41dacf4bec7c2699a77365636f6e6473cb3f71cdc000000000a46e6f6465a6626573696465a973757065727374657001a7666f6c6c6f777391a95f5f73746172745f5fa5696e70757481a47461736bd9236e6f74653a6f6e636520736c6565703a333136323234303020776169743a6561726c79a76368616e67657380a5677261706882a56e6f64657382a4776f726b92a56669786564a0a662657369646592a56669786564a0a565646765739494a95f5f73746172745f5fa6626573696465a0a5706c61696e94a95f5f73746172745f5fa4776f726ba0a5706c61696e94a6626573696465a75f5f656e645f5fa0a5706c61696e94a4776f726ba75f5f656e645f5fa0a5706c61696e', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad8-64e2-8000-f3f7f6e3d248', 'a4d09d87-a308-8c36-9056-7e23f93cf93d', 2, 'ledger', 'msgpack', '\x90', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', 'wayline:journal', '1f20931d-da6f-6c0f-bffe-d7a5fe89a917', 'c58bd3a9-a30d-4183-be97-6527c3211704', 0, 'entry', 'msgpack', '\x9602a5656e646564d941776f726b3a61336262316164392d336635612d373036622d326662392d6434346639343037633164657c6272616e63683a30343531656538303863356633316631c7290293b47761796c696e652e73746174652e627564676574a5557361676581aa746f6f6c5f63616c6c730181ac393961613036643330313437cb3fb252ef730c800082a57772697465c79d0293b47761796c696e652e73746174652e777269746573a5577269746588a66e756d62657200a4746f6f6ca46e6f7465a46172677381a474657874a46f6e6365a6737461747573a4646f6e65a36b6579d92463653637313134642d373432622d326131382d643930322d633931306465333765346435a47061746891a4776f726ba26174cb41dacf4bec7c7a37a77365636f6e6473cb3f92510000000000a77265636f72647392c7590293b37761796c696e652e73746174652e7472616365a443616c6c85a47061746891a4776f726ba26174cb41dacf4bec7c78c1a26964a9373233666535666266a4746f6f6ca46e6f7465a46172677381a474657874a46f6e6365c77c0293b37761796c696e652e73746174652e7472616365ab4f62736572766174696f6e87a47061746891a4776f726ba26174cb41dacf4bec7c78c1a77365636f6e6473cb3f92893000000000a26964a9373233666535666266a4746f6f6ca46e6f7465a46172677381a474657874a46f6e6365a576616c7565a46f6e6365', '');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', 'wayline:journal', '1f20931d-da6f-6c0f-bffe-d7a5fe89a917', 'c4713254-64e8-4688-afe6-b4ebab8a88d0', 0, 'entry', 'msgpack', '\x9603a87175657374696f6ed9206161343566623666653034346134363766616162643161633833393638616262c08083a6736368656d6182a824636f6d6d656e74ac7761796c696e653a77616974a36e6f7480a573696e6365cb41dacf4bec7df2c1a5756e74696ccb41db47ed2c7df067', '');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f20931d-dad8-64e2-8000-f3f7f6e3d248', 'a3bb1ad9-3f5a-706b-2fb9-d44f9407c1de', -3, '__interrupt__', 'msgpack', '\x91c7eb0294af6c616e6767726170682e7479706573a9496e7465727275707483a576616c756583a474797065a5736c656570a5756e74696cd920323032382d30312d30365431383a30303a31372e3936373739382b30303a3030ab6465736372697074696f6ed926536c656570696e6720756e74696c20323032382d30312d30362031383a30303a313720555443a26964d9206161343566623666653034346134363766616162643161633833393638616262af726573706f6e73655f736368656d6182a824636f6d6d656e74ac7761796c696e653a77616974a36e6f748081a470617468a9496e74657272757074', '~__pregel_pull, work');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e4-670d-bfff-91f4bbf8e7af', 'f67e462b-e7de-bd62-3e72-5ba42648cd93', 0, 'usage', 'msgpack', '\xc7650294af6c616e6767726170682e7479706573a94f766572777269746582a576616c7565c71d0293b47761796c696e652e73746174652e627564676574a5557361676580a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e4-670d-bfff-91f4bbf8e7af', 'f67e462b-e7de-bd62-3e72-5ba42648cd93', 1, 'trace', 'msgpack', '\xc7460294af6c616e6767726170682e7479706573a94f766572777269746582a576616c756590a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e4-670d-bfff-91f4bbf8e7af', 'f67e462b-e7de-bd62-3e72-5ba42648cd93', 2, 'ledger', 'msgpack', '\xc7460294af6c616e6767726170682e7479706573a94f766572777269746582a576616c756590a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e4-670d-bfff-91f4bbf8e7af', 'f67e462b-e7de-bd62-3e72-5ba42648cd93', 3, 'task', 'msgpack', '\xa9776169743a70616964', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e4-670d-bfff-91f4bbf8e7af', 'f67e462b-e7de-bd62-3e72-5ba42648cd93', 4, 'branch:to:beside', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e4-670d-bfff-91f4bbf8e7af', 'f67e462b-e7de-bd62-3e72-5ba42648cd93', 5, 'branch:to:work', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e6-64c1-8000-2a9f807b26b6', '0906e9d0-4190-8ad0-c720-4375e68b09ee', 0, 'usage', 'msgpack', '\xc71d0293b47761796c696e652e73746174652e627564676574a5557361676580', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e6-64c1-8000-2a9f807b26b6', '0906e9d0-4190-8ad0-c720-4375e68b09ee', 1, 'trace', 'msgpack', '\x91c8010f0293b37761796c696e652e73746174652e7472616365a5566973697488a26174cb41dacf4beca4bc8da77365636f6e6473cb3f56a20000000000a46e6f6465a6626573696465a973757065727374657001a7666f6c6c6f777391a95f5f73746172745f5fa5696e70757481a47461736ba9776169743a70616964a76368616e67657380a5677261706882a56e6f64657382a4776f726b92a56669786564a0a662657369646592a56669786564a0a565646765739494a95f5f73746172745f5fa6626573696465a0a5706c61696e94a95f5f73746172745f5fa4776f726ba0a5706c61696e94a6626573696465a75f5f656e645f5fa0a5706c61696e94a4776f726ba75f5f656e645f5fa0a5706c61696e', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e6-64c1-8000-2a9f807b26b6', '0906e9d0-4190-8ad0-c720-4375e68b09ee', 2, 'ledger', 'msgpack', '\x90', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('waits', 'wayline:journal', '1f20931d-e0aa-65a0-bffe-005547c948c6', 'e7e71540-ddc0-482d-a42e-b740faf70bab', 0, 'entry', 'msgpack', '\x9601a87175657374696f6ed9206637306433376134653064386338613735663732653533643737616138323337c08082a6736368656d6182a824636f6d6d656e74ac7761796c696e653a77616974a36e6f7480a573696e6365cb41dacf4beca534ca', '');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f20931d-e0e6-64c1-8000-2a9f807b26b6', '2f2982a7-b9ef-d64f-e2ff-b5e369a1267d', -3, '__interrupt__', 'msgpack', '\x91c7c90294af6c616e6767726170682e7479706573a9496e7465727275707483a576616c756584a474797065a56576656e74a5756e74696cc0ab6465736372697074696f6ebc57616974696e6720666f7220746865206576656e7420277061696427a46e616d65a470616964a26964d9206637306433376134653064386338613735663732653533643737616138323337af726573706f6e73655f736368656d6182a824636f6d6d656e74ac7761796c696e653a77616974a36e6f748081a470617468a9496e74657272757074', '~__pregel_pull, work');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', 'wayline:events:64b1d52bf8bd55c2028892d6d5fa4223', '00000000-0000-0000-0000-000000000000', 'f4dce8df-f40b-5b1b-b8d8-b6b32935593a', 0, 'event', 'msgpack', '\x86a26964d92434316666393264372d636564372d343861332d383361392d666166646131323837366237a46e616d65a56561726c79a77061796c6f616401a57479706573c0a26174cb41dacf4becb1e870a66e756d62657200', '');
INSERT INTO public.checkpoints VALUES ('sleeps', 'wayline:journal', '1f20931d-da6f-6c0f-bffe-d7a5fe89a917', NULL, NULL, '{"v": 2, "id": "1f20931d-da6f-6c0f-bffe-d7a5fe89a917", "ts": "2027-01-05T18:00:17.866278+00:00", "pending_sends": [], "versions_seen": {}, "channel_values": {}, "channel_versions": {"header": "00000000000000000000000000000001.0.5762598659797831"}, "updated_channels": null}', '{"step": -1, "source": "update", "parents": {}}');
INSERT INTO public.checkpoints VALUES ('sleeps', '', '1f20931d-dad4-6b4b-bfff-935942add136', NULL, NULL, '{"v": 4, "id": "1f20931d-dad4-6b4b-bfff-935942add136", "ts": "2027-01-05T18:00:17.907577+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000000000000000000000000000001.0.38026852088542584"}, "updated_channels": ["__start__"]}', '{"step": -1, "run_id": "c67638c4-145e-4456-9329-ab3c2c44223f", "source": "input", "parents": {}, "counters_since_delta_snapshot": {"trace": [0, 1]}}');
INSERT INTO public.checkpoints VALUES ('sleeps', '', '1f20931d-dad8-64e2-8000-f3f7f6e3d248', '1f20931d-dad4-6b4b-bfff-935942add136', NULL, '{"v": 4, "id": "1f20931d-dad8-64e2-8000-f3f7f6e3d248", "ts": "2027-01-05T18:00:17.909041+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.38026852088542584"}}, "channel_values": {"task": "note:once sleep:31622400 wait:early", "trace": true, "branch:to:work": null, "branch:to:beside": null}, "channel_versions": {"task": "00000000000000000000000000000002.0.39585749376518164", "trace": "00000000000000000000000000000002.0.39585749376518164", "usage": "00000000000000000000000000000002.0.39585749376518164", "ledger": "00000000000000000000000000000002.0.39585749376518164", "__start__": "00000000000000000000000000000002.0.39585749376518164", "branch:to:work": "00000000000000000000000000000002.0.39585749376518164", "branch:to:beside": "00000000000000000000000000000002.0.39585749376518164"}, "updated_channels": ["branch:to:beside", "branch:to:work", "ledger", "task", "trace", "usage"]}', '{"step": 0, "run_id": "c67638c4-145e-4456-9329-ab3c2c44223f", "source": "loop", "parents": {}}');
INSERT INTO public.checkpoints VALUES ('waits', 'wayline:journal', '1f20931d-e0aa-65a0-bffe-005547c948c6', NULL, NULL, '{"v": 2, "id": "1f20931d-e0aa-65a0-bffe-005547c948c6", "ts": "2027-01-05T18:00:18.519432+00:00", "pending_sends": [], "versions_seen": {}, "channel_values": {}, "channel_versions": {"header": "00000000000000000000000000000001.0.38001482511856355"}, "updated_channels": null}', '{"step": -1, "source": "update", "parents": {}}');
INSERT INTO public.checkpoints VALUES ('waits', '', '1f20931d-e0e4-670d-bfff-91f4bbf8e7af', NULL, NULL, '{"v": 4, "id": "1f20931d-e0e4-670d-bfff-91f4bbf8e7af", "ts": "2027-01-05T18:00:18.543169+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000000000000000000000000000001.0.3942049764700156"}, "updated_channels": ["__start__"]}', '{"step": -1, "run_id": "808c6721-64e3-4152-b1e0-af429cadda4c", "source": "input", "parents": {}, "counters_since_delta_snapshot": {"trace": [0, 1]}}');
INSERT INTO public.checkpoints VALUES ('waits', '', '1f20931d-e0e6-64c1-8000-2a9f807b26b6', '1f20931d-e0e4-670d-bfff-91f4bbf8e7af', NULL, '{"v": 4, "id": "1f20931d-e0e6-64c1-8000-2a9f807b26b6", "ts": "2027-01-05T18:00:18.543925+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.3942049764700156"}}, "channel_values": {"task": "wait:paid", "trace": true, "branch:to:work": null, "branch:to:beside": null}, "channel_versions": {"task": "00000000000000000000000000000002.0.5458341193290438", "trace": "00000000000000000000000000000002.0.5458341193290438", "usage": "00000000000000000000000000000002.0.5458341193290438", "ledger": "00000000000000000000000000000002.0.5458341193290438", "__start__": "00000000000000000000000000000002.0.5458341193290438", "branch:to:work": "00000000000000000000000000000002.0.5458341193290438", "branch:to:beside": "00000000000000000000000000000002.0.5458341193290438"}, "updated_channels": ["branch:to:beside", "branch:to:work", "ledger", "task", "trace", "usage"]}', '{"step": 0, "run_id": "808c6721-64e3-4152-b1e0-af429cadda4c", "source": "loop", "parents": {}}');
INSERT INTO public.checkpoints VALUES ('sleeps', 'wayline:events:64b1d52bf8bd55c2028892d6d5fa4223', '00000000-0000-0000-0000-000000000000', NULL, NULL, '{"v": 2, "id": "00000000-0000-0000-0000-000000000000", "ts": "2027-01-05T18:00:18.775746+00:00", "pending_sends": [], "versions_seen": {}, "channel_values": {"value": "early"}, "channel_versions": {"value": "00000000000000000000000000000001.0"}, "updated_channels": null}', '{"step": -1, "source": "update", "parents": {}}');
INSERT INTO public.store_migrations VALUES (0);
INSERT INTO public.store_migrations VALUES (1);
INSERT INTO public.store_migrations VALUES (2);
INSERT INTO public.store_migrations VALUES (3);
INSERT INTO public.wayline_crons VALUES ('8a601201-9f08-4da1-b9e8-f549baf48b83', '', 'cron', 'cron', 'errand', '0 0 1 1 *', NULL, NULL, 1, '{"input": {"task": "note:tick"}, "assistant_id": "errand"}', '{"assistant_id": "errand", "input": {"task": "note:tick"}, "command": null, "checkpoint_id": null, "context": {}, "config": null, "metadata": null, "stream_mode": ["values"], "stream_subgraphs": false, "stream_resumable": true, "strict_resume": true, "multitask_strategy": "reject", "if_not_exists": "reject", "on_disconnect": "continue", "on_completion": "delete", "durability": "sync", "after_seconds": null, "webhook": null, "is_from_chat": false, "is_new_task": true}', NULL, 'note:tick', 1830297600, NULL, NULL, NULL, 1799172019.1118855, 1799172019.1118855);
INSERT INTO public.wayline_migrations VALUES (1);
INSERT INTO public.wayline_migrations VALUES (2);
INSERT INTO public.wayline_migrations VALUES (3);
INSERT INTO public.wayline_parts VALUES ('sleeps', '04662c7d4e222d73f1a3cbb1f193e5ac', '"task": "note:once sleep:31622400 wait:early", "usage": {"model_calls": 0, "tool_calls": 1, "input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "usd": 0.0, "estimated": false}, "trace": [{"kind": "visit", "path": [], "at": 1799172017.9398558, "seconds": 0.004346609115600586, "node": "beside", "superstep": 1, "follows": ["__start__"], "joins": [], "input": null, "changes": null, "graph": {"nodes": {"work": ["fixed", ""], "beside": ["fixed", ""]}, "edges": [["__start__", "beside", "", "plain"], ["__start__", "work", "", "plain"], ["beside", "__end__", "", "plain"], ["work", "__end__", "", "plain"]]}}], "ledger": [{"number": 0, "tool": "note", "args": {"text": "once"}, "status": "done", "result": "once", "key": "ce67114d-742b-2a18-d902-c910de37e4d5", "path": ["work"], "at": 1799172017.9449594, "seconds": 0.017887115478515625, "asked": null, "is_own_error": false, "key_since": null}]');
INSERT INTO public.wayline_parts VALUES ('waits', '278a66291c8d9cfe34c495fc4994f954', '"task": "wait:paid", "usage": {"model_calls": 0, "tool_calls": 0, "input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "usd": 0.0, "estimated": false}, "trace": [{"kind": "visit", "path": [], "at": 1799172018.5740082, "seconds": 0.0013813972473144531, "node": "beside", "superstep": 1, "follows": ["__start__"], "joins": [], "input": null, "changes": null, "graph": {"nodes": {"work": ["fixed", ""], "beside": ["fixed", ""]}, "edges": [["__start__", "beside", "", "plain"], ["__start__", "work", "", "plain"], ["beside", "__end__", "", "plain"], ["work", "__end__", "", "plain"]]}}], "ledger": []');
INSERT INTO public.wayline_requests VALUES ('c67638c4-145e-4456-9329-ab3c2c44223f', 'sleeps', 'b25d62c308be6999f2a476e1a00bc73c', NULL, '20bfafbc-a4e7-475d-9dab-7567d5912f2e', 'answered', 0, 0, 1799172018.1260219);
INSERT INTO public.wayline_requests VALUES ('808c6721-64e3-4152-b1e0-af429cadda4c', 'waits', '216d1a27d87186e66932f5f093791817', NULL, '226d5332-0280-452a-a9be-698ec66ea941', 'answered', 0, 0, 1799172018.6630156);
INSERT INTO public.wayline_requests VALUES ('ef4fc3fd-065a-4444-a90a-2792c3c971b3', 'later', '442ed2b144e21b83acdd5d0226405dea', NULL, '0596ad3c-a87e-4847-965d-22dbf2556061', 'answered', 0, 0, 1799172019.0119774);
INSERT INTO public.wayline_runs VALUES ('c67638c4-145e-4456-9329-ab3c2c44223f', 'sleeps', 1, '', 'errand', '{"assistant_id": "errand", "input": {"task": "note:once sleep:31622400 wait:early"}, "command": null, "checkpoint_id": null, "context": {}, "config": null, "metadata": null, "stream_mode": [], "stream_subgraphs": false, "stream_resumable": true, "strict_resume": true, "multitask_strategy": "reject", "if_not_exists": "create", "on_disconnect": "continue", "on_completion": "delete", "durability": "sync", "after_seconds": null, "webhook": null, "is_from_chat": false, "no_waits": false, "is_new_task": true}', 'interrupted', 0, 1, '1f20931d-dad8-64e2-8000-f3f7f6e3d248', '{04662c7d4e222d73f1a3cbb1f193e5ac, "__interrupt__": [{"value": {"type": "sleep", "until": "2028-01-06T18:00:17.967798+00:00", "description": "Sleeping until 2028-01-06 18:00:17 UTC"}, "id": "aa45fb6fe044a467faabd1ac83968abb", "response_schema": {"$comment": "wayline:wait", "not": {}}}]}', 1799172017.6397867, 1799172018.0259964, '', NULL, 0, NULL);
INSERT INTO public.wayline_runs VALUES ('808c6721-64e3-4152-b1e0-af429cadda4c', 'waits', 1, '', 'errand', '{"assistant_id": "errand", "input": {"task": "wait:paid"}, "command": null, "checkpoint_id": null, "context": {}, "config": null, "metadata": null, "stream_mode": [], "stream_subgraphs": false, "stream_resumable": true, "strict_resume": true, "multitask_strategy": "reject", "if_not_exists": "create", "on_disconnect": "continue", "on_completion": "delete", "durability": "sync", "after_seconds": null, "webhook": null, "is_from_chat": false, "no_waits": false, "is_new_task": true}', 'interrupted', 0, 1, '1f20931d-e0e6-64c1-8000-2a9f807b26b6', '{278a66291c8d9cfe34c495fc4994f954, "__interrupt__": [{"value": {"type": "event", "until": null, "description": "Waiting for the event ''paid''", "name": "paid"}, "id": "f70d37a4e0d8c8a75f72e53d77aa8237", "response_schema": {"$comment": "wayline:wait", "not": {}}}]}', 1799172018.1920044, 1799172018.631051, '', NULL, 0, NULL);
INSERT INTO public.wayline_runs VALUES ('ef4fc3fd-065a-4444-a90a-2792c3c971b3', 'later', -1, '', 'errand', '{"assistant_id": "errand", "input": {"task": "note:later"}, "command": null, "checkpoint_id": null, "context": {}, "config": null, "metadata": null, "stream_mode": ["values"], "stream_subgraphs": false, "stream_resumable": false, "strict_resume": true, "multitask_strategy": "reject", "if_not_exists": "create", "on_disconnect": "continue", "on_completion": "delete", "durability": "sync", "after_seconds": 31622400.0, "webhook": null, "is_from_chat": false, "no_waits": false, "is_new_task": true}', 'delayed', 0, 0, NULL, NULL, 1799172018.9083917, 1799172018.9083917, '', NULL, 0, 1830794418.9067278);
INSERT INTO public.wayline_threads VALUES ('waits', '', 'waits', 'errand', '{}', 'interrupted', 0, 1, 1, 1799172018.1710968, 1799172018.6345575, 'wait:paid', 'event', '{"waits": {"f70d37a4e0d8c8a75f72e53d77aa8237": {"type": "event", "until": null, "name": "paid"}}, "asked": []}', 0);
INSERT INTO public.wayline_threads VALUES ('sleeps', '', 'sleeps', 'errand', '{}', 'interrupted', 0, 1, 1, 1799172017.6328797, 1799172018.8118424, 'note:once sleep:31622400 wait:early', 'sleep', '{"waits": {"aa45fb6fe044a467faabd1ac83968abb": {"type": "sleep", "until": 1830794417.967798, "name": ""}}, "asked": []}', 0);
INSERT INTO public.wayline_threads VALUES ('later', '', 'later', 'errand', '{}', 'idle', 0, 0, 0, 1799172018.879728, 1799172018.9083917, 'note:later', NULL, NULL, 0);
INSERT INTO public.wayline_threads VALUES ('cron', '', 'cron', 'errand', '{}', 'idle', 0, 0, 0, 1799172019.04176, 1799172019.04176, NULL, NULL, NULL, 0);
INSERT INTO public.wayline_timers VALUES ('1e5b79fb-d67a-4018-b86e-47f078566ad5', 'later', 1799172018.9188535);
INSERT INTO public.wayline_timers VALUES ('sleeps', 'sleeps', 1830794417.967798);
INSERT INTO public.wayline_timers VALUES ('cron:8a601201-9f08-4da1-b9e8-f549baf48b83', 'cron:8a601201-9f08-4da1-b9e8-f549baf48b83', 1830297600);
ALTER TABLE ONLY public.checkpoint_blobs
    ADD CONSTRAINT checkpoint_blobs_pkey PRIMARY KEY (thread_id, checkpoint_ns, channel, version);
ALTER TABLE ONLY public.checkpoint_migrations
    ADD CONSTRAINT checkpoint_migrations_pkey PRIMARY KEY (v);
ALTER TABLE ONLY public.checkpoint_writes
    ADD CONSTRAINT checkpoint_writes_pkey PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx);
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id);
ALTER TABLE ONLY public.store_migrations
    ADD CONSTRAINT store_migrations_pkey PRIMARY KEY (v);
ALTER TABLE ONLY public.store
    ADD CONSTRAINT store_pkey PRIMARY KEY (prefix, key);
ALTER TABLE ONLY public.wayline_crons
    ADD CONSTRAINT wayline_crons_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.wayline_events
    ADD CONSTRAINT wayline_events_pkey PRIMARY KEY (run, id);
ALTER TABLE ONLY public.wayline_migrations
    ADD CONSTRAINT wayline_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.wayline_parts
    ADD CONSTRAINT wayline_parts_pkey PRIMARY KEY (thread, digest);
ALTER TABLE ONLY public.wayline_requests
    ADD CONSTRAINT wayline_requests_key_key UNIQUE (key);
ALTER TABLE ONLY public.wayline_requests
    ADD CONSTRAINT wayline_requests_pkey PRIMARY KEY (run);
ALTER TABLE ONLY public.wayline_runs
    ADD CONSTRAINT wayline_runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.wayline_threads
    ADD CONSTRAINT wayline_threads_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.wayline_timers
    ADD CONSTRAINT wayline_timers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.wayline_webhooks
    ADD CONSTRAINT wayline_webhooks_pkey PRIMARY KEY (id);
CREATE INDEX checkpoint_blobs_thread_id_idx ON public.checkpoint_blobs USING btree (thread_id);
CREATE INDEX checkpoint_writes_thread_id_idx ON public.checkpoint_writes USING btree (thread_id);
CREATE INDEX checkpoints_thread_id_idx ON public.checkpoints USING btree (thread_id);
CREATE INDEX idx_store_expires_at ON public.store USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX store_prefix_idx ON public.store USING btree (prefix text_pattern_ops);
CREATE INDEX wayline_crons_by_owner ON public.wayline_crons USING btree (owner);
CREATE INDEX wayline_crons_by_thread ON public.wayline_crons USING btree (thread);
CREATE INDEX wayline_requests_by_content ON public.wayline_requests USING btree (content);
CREATE INDEX wayline_requests_by_sender ON public.wayline_requests USING btree (sender);
CREATE INDEX wayline_requests_by_thread ON public.wayline_requests USING btree (thread);
CREATE UNIQUE INDEX wayline_runs_by_thread ON public.wayline_runs USING btree (thread, number);
CREATE INDEX wayline_runs_delayed ON public.wayline_runs USING btree (owner) WHERE (status = 'delayed'::text);
CREATE INDEX wayline_runs_unfinished ON public.wayline_runs USING btree (owner) WHERE (status = ANY (ARRAY['pending'::text, 'running'::text]));
CREATE INDEX wayline_threads_by_age ON public.wayline_threads USING btree (temporary, updated);
CREATE INDEX wayline_threads_by_id ON public.wayline_threads USING btree (id);
CREATE INDEX wayline_threads_by_owner ON public.wayline_threads USING btree (owner, created);
CREATE INDEX wayline_threads_waiting ON public.wayline_threads USING btree (waiting, created) WHERE (status = 'interrupted'::text);
CREATE INDEX wayline_timers_by_target ON public.wayline_timers USING btree (target);
CREATE INDEX wayline_timers_by_time ON public.wayline_timers USING btree (due);
CREATE INDEX wayline_webhooks_by_run ON public.wayline_webhooks USING btree (run);
CREATE INDEX wayline_webhooks_by_time ON public.wayline_webhooks USING btree (status, due, receiver);
