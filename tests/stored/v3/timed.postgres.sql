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
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', 'wayline:journal', 'header', '00000000000000000000000000000001.0.7016987112957924', 'msgpack', '\x88a6666f726d617403a5736861706587a56e6f64657392a6626573696465a4776f726ba5656467657383a95f5f73746172745f5f92a6626573696465a4776f726ba662657369646591a75f5f656e645f5fa4776f726b91a75f5f656e645f5fa7726f757465727390a56a6f696e7380a8646566657272656490a46b65797396a56173696465a66c6564676572a7726573756c7473a47461736ba57472616365a57573616765a5696e6e657280a672756e5f6964d92433323331656239632d353930372d343761652d393038362d623938393062643063636265a763617272696564c0ae6561726c6965725f77726974657390ac6861735f6272616e63686573c2aa7574635f6f666673657400a47a6f6e65a74574632f555443');
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', '', '__start__', '00000000000000000000000000000001.0.02897288212592164', 'msgpack', '\x81a47461736bd9236e6f74653a6f6e636520736c6565703a333136323234303020776169743a6561726c79');
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', '', 'usage', '00000000000000000000000000000002.0.696338783253336', 'msgpack', '\xc71d0293b47761796c696e652e73746174652e627564676574a5557361676580');
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', '', 'trace', '00000000000000000000000000000002.0.696338783253336', 'msgpack', '\xd40790');
INSERT INTO public.checkpoint_blobs VALUES ('sleeps', '', 'ledger', '00000000000000000000000000000002.0.696338783253336', 'msgpack', '\x90');
INSERT INTO public.checkpoint_blobs VALUES ('waits', 'wayline:journal', 'header', '00000000000000000000000000000001.0.0031111141938051645', 'msgpack', '\x88a6666f726d617403a5736861706587a56e6f64657392a6626573696465a4776f726ba5656467657383a95f5f73746172745f5f92a6626573696465a4776f726ba662657369646591a75f5f656e645f5fa4776f726b91a75f5f656e645f5fa7726f757465727390a56a6f696e7380a8646566657272656490a46b65797396a56173696465a66c6564676572a7726573756c7473a47461736ba57472616365a57573616765a5696e6e657280a672756e5f6964d92435323861376432312d633664302d346633662d393930392d646332323236373062653838a763617272696564c0ae6561726c6965725f77726974657390ac6861735f6272616e63686573c2aa7574635f6f666673657400a47a6f6e65a74574632f555443');
INSERT INTO public.checkpoint_blobs VALUES ('waits', '', '__start__', '00000000000000000000000000000001.0.7268545099786029', 'msgpack', '\x81a47461736ba9776169743a70616964');
INSERT INTO public.checkpoint_blobs VALUES ('waits', '', 'usage', '00000000000000000000000000000002.0.8738838915766309', 'msgpack', '\xc71d0293b47761796c696e652e73746174652e627564676574a5557361676580');
INSERT INTO public.checkpoint_blobs VALUES ('waits', '', 'trace', '00000000000000000000000000000002.0.8738838915766309', 'msgpack', '\xd40790');
INSERT INTO public.checkpoint_blobs VALUES ('waits', '', 'ledger', '00000000000000000000000000000002.0.8738838915766309', 'msgpack', '\x90');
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
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc6-61cd-bfff-397c69828a4c', '2a9c5cc3-c132-d850-26e5-e898962fe2ac', 0, 'usage', 'msgpack', '\xc7650294af6c616e6767726170682e7479706573a94f766572777269746582a576616c7565c71d0293b47761796c696e652e73746174652e627564676574a5557361676580a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc6-61cd-bfff-397c69828a4c', '2a9c5cc3-c132-d850-26e5-e898962fe2ac', 1, 'trace', 'msgpack', '\xc7460294af6c616e6767726170682e7479706573a94f766572777269746582a576616c756590a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc6-61cd-bfff-397c69828a4c', '2a9c5cc3-c132-d850-26e5-e898962fe2ac', 2, 'ledger', 'msgpack', '\xc7460294af6c616e6767726170682e7479706573a94f766572777269746582a576616c756590a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc6-61cd-bfff-397c69828a4c', '2a9c5cc3-c132-d850-26e5-e898962fe2ac', 3, 'task', 'msgpack', '\xd9236e6f74653a6f6e636520736c6565703a333136323234303020776169743a6561726c79', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc6-61cd-bfff-397c69828a4c', '2a9c5cc3-c132-d850-26e5-e898962fe2ac', 4, 'branch:to:beside', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc6-61cd-bfff-397c69828a4c', '2a9c5cc3-c132-d850-26e5-e898962fe2ac', 5, 'branch:to:work', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', 'wayline:journal', '1f209408-9da9-679f-bffe-641e20ee139e', '49e12d10-a4fa-4e0a-8b0a-a9dc910792be', 0, 'entry', 'msgpack', '\x9601a5626567616ed941776f726b3a62626635646266352d353038352d626235382d633434312d6632356431393835386437347c6272616e63683a30343531656538303863356633316631c08082a57772697465c78f0293b47761796c696e652e73746174652e777269746573a5577269746587a66e756d62657200a4746f6f6ca46e6f7465a46172677381a474657874a46f6e6365a6737461747573a7756e6b6e6f776ea36b6579d92432316361316332632d333361622d396362352d653966652d316136633232346136643165a47061746891a4776f726ba26174cb41dacf5213f08085aa636865636b706f696e74d92431663230393430382d396463392d363263362d383030302d356430386366666538626563', '');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc9-62c6-8000-5d08cffe8bec', 'd8d1ef33-88df-a90d-47a6-8c93af030300', 0, 'usage', 'msgpack', '\xc71d0293b47761796c696e652e73746174652e627564676574a5557361676580', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc9-62c6-8000-5d08cffe8bec', 'd8d1ef33-88df-a90d-47a6-8c93af030300', 1, 'trace', 'msgpack', '\x91c8012a0293b37761796c696e652e73746174652e7472616365a5566973697488a26174cb41dacf5213f0556da77365636f6e6473cb3f5e4e0000000000a46e6f6465a6626573696465a973757065727374657001a7666f6c6c6f777391a95f5f73746172745f5fa5696e70757481a47461736bd9236e6f74653a6f6e636520736c6565703a333136323234303020776169743a6561726c79a76368616e67657380a5677261706882a56e6f64657382a4776f726b92a56669786564a0a662657369646592a56669786564a0a565646765739494a95f5f73746172745f5fa6626573696465a0a5706c61696e94a95f5f73746172745f5fa4776f726ba0a5706c61696e94a6626573696465a75f5f656e645f5fa0a5706c61696e94a4776f726ba75f5f656e645f5fa0a5706c61696e', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc9-62c6-8000-5d08cffe8bec', 'd8d1ef33-88df-a90d-47a6-8c93af030300', 2, 'ledger', 'msgpack', '\x90', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', 'wayline:journal', '1f209408-9da9-679f-bffe-641e20ee139e', 'e8149752-75da-46a9-8774-b1004599523d', 0, 'entry', 'msgpack', '\x9602a5656e646564d941776f726b3a62626635646266352d353038352d626235382d633434312d6632356431393835386437347c6272616e63683a30343531656538303863356633316631c7290293b47761796c696e652e73746174652e627564676574a5557361676581aa746f6f6c5f63616c6c730181ac393961613036643330313437cb3fa141561440000082a57772697465c79d0293b47761796c696e652e73746174652e777269746573a5577269746588a66e756d62657200a4746f6f6ca46e6f7465a46172677381a474657874a46f6e6365a6737461747573a4646f6e65a36b6579d92432316361316332632d333361622d396362352d653966652d316136633232346136643165a47061746891a4776f726ba26174cb41dacf5213f08085a77365636f6e6473cb3f81b68000000000a77265636f72647392c7590293b37761796c696e652e73746174652e7472616365a443616c6c85a47061746891a4776f726ba26174cb41dacf5213f07f1ba26964a9643836396361623437a4746f6f6ca46e6f7465a46172677381a474657874a46f6e6365c77c0293b37761796c696e652e73746174652e7472616365ab4f62736572766174696f6e87a47061746891a4776f726ba26174cb41dacf5213f07f1ba77365636f6e6473cb3f821e8000000000a26964a9643836396361623437a4746f6f6ca46e6f7465a46172677381a474657874a46f6e6365a576616c7565a46f6e6365', '');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', 'wayline:journal', '1f209408-9da9-679f-bffe-641e20ee139e', '1f2c5711-80c9-4419-a375-ea1e8e8a1423', 0, 'entry', 'msgpack', '\x9603a87175657374696f6ed9203530323634613265346438366462626635653761623131386239343461353237c08084a6736368656d6182a824636f6d6d656e74ac7761796c696e653a77616974a36e6f7480a573696e6365cb41dacf5213f15086a5756e74696ccb41db47f353f14ca9a66272616e6368d941776f726b3a62626635646266352d353038352d626235382d633434312d6632356431393835386437347c6272616e63683a37343035336338346530363162316466', '');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', '', '1f209408-9dc9-62c6-8000-5d08cffe8bec', 'bbf5dbf5-5085-bb58-c441-f25d19858d74', -3, '__interrupt__', 'msgpack', '\x91c7eb0294af6c616e6767726170682e7479706573a9496e7465727275707483a576616c756583a474797065a5736c656570a5756e74696cd920323032382d30312d30365431393a34353a31392e3737303330342b30303a3030ab6465736372697074696f6ed926536c656570696e6720756e74696c20323032382d30312d30362031393a34353a313920555443a26964d9203530323634613265346438366462626635653761623131386239343461353237af726573706f6e73655f736368656d6182a824636f6d6d656e74ac7761796c696e653a77616974a36e6f748081a470617468a9496e74657272757074', '~__pregel_pull, work');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe6-69ca-bfff-f4b40cb1dd1d', 'f2394937-312a-3247-f602-1e6d63e56809', 0, 'usage', 'msgpack', '\xc7650294af6c616e6767726170682e7479706573a94f766572777269746582a576616c7565c71d0293b47761796c696e652e73746174652e627564676574a5557361676580a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe6-69ca-bfff-f4b40cb1dd1d', 'f2394937-312a-3247-f602-1e6d63e56809', 1, 'trace', 'msgpack', '\xc7460294af6c616e6767726170682e7479706573a94f766572777269746582a576616c756590a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe6-69ca-bfff-f4b40cb1dd1d', 'f2394937-312a-3247-f602-1e6d63e56809', 2, 'ledger', 'msgpack', '\xc7460294af6c616e6767726170682e7479706573a94f766572777269746582a576616c756590a474797065ad5f5f6f76657277726974655f5f81a470617468a94f7665727772697465', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe6-69ca-bfff-f4b40cb1dd1d', 'f2394937-312a-3247-f602-1e6d63e56809', 3, 'task', 'msgpack', '\xa9776169743a70616964', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe6-69ca-bfff-f4b40cb1dd1d', 'f2394937-312a-3247-f602-1e6d63e56809', 4, 'branch:to:beside', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe6-69ca-bfff-f4b40cb1dd1d', 'f2394937-312a-3247-f602-1e6d63e56809', 5, 'branch:to:work', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe9-661e-8000-1f2fa1e6ec8b', '45f41612-4204-417e-3ed5-f5119a62facd', 0, 'usage', 'msgpack', '\xc71d0293b47761796c696e652e73746174652e627564676574a5557361676580', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe9-661e-8000-1f2fa1e6ec8b', '45f41612-4204-417e-3ed5-f5119a62facd', 1, 'trace', 'msgpack', '\x91c8010f0293b37761796c696e652e73746174652e7472616365a5566973697488a26174cb41dacf5213fe2c54a77365636f6e6473cb3f575d0000000000a46e6f6465a6626573696465a973757065727374657001a7666f6c6c6f777391a95f5f73746172745f5fa5696e70757481a47461736ba9776169743a70616964a76368616e67657380a5677261706882a56e6f64657382a4776f726b92a56669786564a0a662657369646592a56669786564a0a565646765739494a95f5f73746172745f5fa6626573696465a0a5706c61696e94a95f5f73746172745f5fa4776f726ba0a5706c61696e94a6626573696465a75f5f656e645f5fa0a5706c61696e94a4776f726ba75f5f656e645f5fa0a5706c61696e', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe9-661e-8000-1f2fa1e6ec8b', '45f41612-4204-417e-3ed5-f5119a62facd', 2, 'ledger', 'msgpack', '\x90', '~__pregel_pull, beside');
INSERT INTO public.checkpoint_writes VALUES ('waits', 'wayline:journal', '1f209408-9fce-6af0-bffe-3001c0277dbd', 'c09cb2da-3677-4364-8050-429097139f4b', 0, 'entry', 'msgpack', '\x9601a87175657374696f6ed9206136613562636238396262333762313463333165616466346433336338666434c08083a6736368656d6182a824636f6d6d656e74ac7761796c696e653a77616974a36e6f7480a573696e6365cb41dacf5213fe68fca66272616e6368d941776f726b3a65316262633039362d653362322d623164382d396465352d3630386465393639363031367c6272616e63683a38373635623531623566353331636339', '');
INSERT INTO public.checkpoint_writes VALUES ('waits', '', '1f209408-9fe9-661e-8000-1f2fa1e6ec8b', 'e1bbc096-e3b2-b1d8-9de5-608de9696016', -3, '__interrupt__', 'msgpack', '\x91c7c90294af6c616e6767726170682e7479706573a9496e7465727275707483a576616c756584a474797065a56576656e74a5756e74696cc0ab6465736372697074696f6ebc57616974696e6720666f7220746865206576656e7420277061696427a46e616d65a470616964a26964d9206136613562636238396262333762313463333165616466346433336338666434af726573706f6e73655f736368656d6182a824636f6d6d656e74ac7761796c696e653a77616974a36e6f748081a470617468a9496e74657272757074', '~__pregel_pull, work');
INSERT INTO public.checkpoint_writes VALUES ('sleeps', 'wayline:events:64b1d52bf8bd55c2028892d6d5fa4223', '00000000-0000-0000-0000-000000000000', '20e45841-b4ee-5ce2-9c4a-e326ad8a4f08', 0, 'event', 'msgpack', '\x86a26964d92434353530643730642d626633372d343133322d623963302d653730303334353364376633a46e616d65a56561726c79a77061796c6f616401a57479706573c0a26174cb41dacf521409ec98a66e756d62657200', '');
INSERT INTO public.checkpoints VALUES ('sleeps', 'wayline:journal', '1f209408-9da9-679f-bffe-641e20ee139e', NULL, NULL, '{"v": 2, "id": "1f209408-9da9-679f-bffe-641e20ee139e", "ts": "2027-01-05T19:45:19.726825+00:00", "pending_sends": [], "versions_seen": {}, "channel_values": {}, "channel_versions": {"header": "00000000000000000000000000000001.0.7016987112957924"}, "updated_channels": null}', '{"step": -1, "source": "update", "parents": {}}');
INSERT INTO public.checkpoints VALUES ('sleeps', '', '1f209408-9dc6-61cd-bfff-397c69828a4c', NULL, NULL, '{"v": 4, "id": "1f209408-9dc6-61cd-bfff-397c69828a4c", "ts": "2027-01-05T19:45:19.738427+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000000000000000000000000000001.0.02897288212592164"}, "updated_channels": ["__start__"]}', '{"step": -1, "run_id": "3231eb9c-5907-47ae-9086-b9890bd0ccbe", "source": "input", "parents": {}, "counters_since_delta_snapshot": {"trace": [0, 1]}}');
INSERT INTO public.checkpoints VALUES ('sleeps', '', '1f209408-9dc9-62c6-8000-5d08cffe8bec', '1f209408-9dc6-61cd-bfff-397c69828a4c', NULL, '{"v": 4, "id": "1f209408-9dc9-62c6-8000-5d08cffe8bec", "ts": "2027-01-05T19:45:19.739748+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.02897288212592164"}}, "channel_values": {"task": "note:once sleep:31622400 wait:early", "trace": true, "branch:to:work": null, "branch:to:beside": null}, "channel_versions": {"task": "00000000000000000000000000000002.0.696338783253336", "trace": "00000000000000000000000000000002.0.696338783253336", "usage": "00000000000000000000000000000002.0.696338783253336", "ledger": "00000000000000000000000000000002.0.696338783253336", "__start__": "00000000000000000000000000000002.0.696338783253336", "branch:to:work": "00000000000000000000000000000002.0.696338783253336", "branch:to:beside": "00000000000000000000000000000002.0.696338783253336"}, "updated_channels": ["branch:to:beside", "branch:to:work", "ledger", "task", "trace", "usage"]}', '{"step": 0, "run_id": "3231eb9c-5907-47ae-9086-b9890bd0ccbe", "source": "loop", "parents": {}}');
INSERT INTO public.checkpoints VALUES ('waits', 'wayline:journal', '1f209408-9fce-6af0-bffe-3001c0277dbd', NULL, NULL, '{"v": 2, "id": "1f209408-9fce-6af0-bffe-3001c0277dbd", "ts": "2027-01-05T19:45:19.951781+00:00", "pending_sends": [], "versions_seen": {}, "channel_values": {}, "channel_versions": {"header": "00000000000000000000000000000001.0.0031111141938051645"}, "updated_channels": null}', '{"step": -1, "source": "update", "parents": {}}');
INSERT INTO public.checkpoints VALUES ('waits', '', '1f209408-9fe6-69ca-bfff-f4b40cb1dd1d', NULL, NULL, '{"v": 4, "id": "1f209408-9fe6-69ca-bfff-f4b40cb1dd1d", "ts": "2027-01-05T19:45:19.961531+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000000000000000000000000000001.0.7268545099786029"}, "updated_channels": ["__start__"]}', '{"step": -1, "run_id": "528a7d21-c6d0-4f3f-9909-dc222670be88", "source": "input", "parents": {}, "counters_since_delta_snapshot": {"trace": [0, 1]}}');
INSERT INTO public.checkpoints VALUES ('waits', '', '1f209408-9fe9-661e-8000-1f2fa1e6ec8b', '1f209408-9fe6-69ca-bfff-f4b40cb1dd1d', NULL, '{"v": 4, "id": "1f209408-9fe9-661e-8000-1f2fa1e6ec8b", "ts": "2027-01-05T19:45:19.962639+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.7268545099786029"}}, "channel_values": {"task": "wait:paid", "trace": true, "branch:to:work": null, "branch:to:beside": null}, "channel_versions": {"task": "00000000000000000000000000000002.0.8738838915766309", "trace": "00000000000000000000000000000002.0.8738838915766309", "usage": "00000000000000000000000000000002.0.8738838915766309", "ledger": "00000000000000000000000000000002.0.8738838915766309", "__start__": "00000000000000000000000000000002.0.8738838915766309", "branch:to:work": "00000000000000000000000000000002.0.8738838915766309", "branch:to:beside": "00000000000000000000000000000002.0.8738838915766309"}, "updated_channels": ["branch:to:beside", "branch:to:work", "ledger", "task", "trace", "usage"]}', '{"step": 0, "run_id": "528a7d21-c6d0-4f3f-9909-dc222670be88", "source": "loop", "parents": {}}');
INSERT INTO public.checkpoints VALUES ('sleeps', 'wayline:events:64b1d52bf8bd55c2028892d6d5fa4223', '00000000-0000-0000-0000-000000000000', NULL, NULL, '{"v": 2, "id": "00000000-0000-0000-0000-000000000000", "ts": "2027-01-05T19:45:20.146343+00:00", "pending_sends": [], "versions_seen": {}, "channel_values": {"value": "early"}, "channel_versions": {"value": "00000000000000000000000000000001.0"}, "updated_channels": null}', '{"step": -1, "source": "update", "parents": {}}');
INSERT INTO public.store_migrations VALUES (0);
INSERT INTO public.store_migrations VALUES (1);
INSERT INTO public.store_migrations VALUES (2);
INSERT INTO public.store_migrations VALUES (3);
INSERT INTO public.wayline_crons VALUES ('fe7cb32b-0f25-452e-8342-8d6dd1425787', '', 'cron', 'cron', 'errand', '0 0 1 1 *', NULL, NULL, 1, '{"input": {"task": "note:tick"}, "assistant_id": "errand"}', '{"assistant_id": "errand", "input": {"task": "note:tick"}, "command": null, "checkpoint_id": null, "context": {}, "config": null, "metadata": null, "stream_mode": ["values"], "stream_subgraphs": false, "stream_resumable": true, "strict_resume": true, "multitask_strategy": "reject", "if_not_exists": "reject", "on_disconnect": "continue", "on_completion": "delete", "durability": "sync", "after_seconds": null, "webhook": null, "is_from_chat": false, "is_new_task": true}', NULL, 'note:tick', 1830297600, NULL, NULL, NULL, 1799178320.3079925, 1799178320.3079925);
INSERT INTO public.wayline_migrations VALUES (1);
INSERT INTO public.wayline_migrations VALUES (2);
INSERT INTO public.wayline_migrations VALUES (3);
INSERT INTO public.wayline_parts VALUES ('sleeps', '62c316f6117957df444c6686d6777d11', '"task": "note:once sleep:31622400 wait:early", "usage": {"model_calls": 0, "tool_calls": 1, "input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "usd": 0.0, "estimated": false}, "trace": [{"kind": "visit", "path": [], "at": 1799178319.755214, "seconds": 0.0018496513366699219, "node": "beside", "superstep": 1, "follows": ["__start__"], "joins": [], "input": null, "changes": null, "graph": {"nodes": {"work": ["fixed", ""], "beside": ["fixed", ""]}, "edges": [["__start__", "beside", "", "plain"], ["__start__", "work", "", "plain"], ["beside", "__end__", "", "plain"], ["work", "__end__", "", "plain"]]}}], "ledger": [{"number": 0, "tool": "note", "args": {"text": "once"}, "status": "done", "result": "once", "key": "21ca1c2c-33ab-9cb5-e9fe-1a6c224a6d1e", "path": ["work"], "at": 1799178319.7578442, "seconds": 0.008648872375488281, "asked": null, "is_own_error": false, "key_since": null}]');
INSERT INTO public.wayline_parts VALUES ('waits', '90d566d22e7325460df2f27813a43534', '"task": "wait:paid", "usage": {"model_calls": 0, "tool_calls": 0, "input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "usd": 0.0, "estimated": false}, "trace": [{"kind": "visit", "path": [], "at": 1799178319.9714556, "seconds": 0.0014259815216064453, "node": "beside", "superstep": 1, "follows": ["__start__"], "joins": [], "input": null, "changes": null, "graph": {"nodes": {"work": ["fixed", ""], "beside": ["fixed", ""]}, "edges": [["__start__", "beside", "", "plain"], ["__start__", "work", "", "plain"], ["beside", "__end__", "", "plain"], ["work", "__end__", "", "plain"]]}}], "ledger": []');
INSERT INTO public.wayline_requests VALUES ('3231eb9c-5907-47ae-9086-b9890bd0ccbe', 'sleeps', 'b25d62c308be6999f2a476e1a00bc73c', NULL, '2cc26241-56e9-4dd1-82a1-86f8c74b9512', 'answered', 0, 0, 1799178319.8831358);
INSERT INTO public.wayline_requests VALUES ('528a7d21-c6d0-4f3f-9909-dc222670be88', 'waits', '216d1a27d87186e66932f5f093791817', NULL, '1c699b26-a150-4921-949d-7edf38b82638', 'answered', 0, 0, 1799178320.1200805);
INSERT INTO public.wayline_requests VALUES ('ea672a8f-c268-4928-b955-29f898ef38c0', 'later', '442ed2b144e21b83acdd5d0226405dea', NULL, 'd92a0144-ca9c-48b1-9ae9-e77704558bec', 'answered', 0, 0, 1799178320.2562041);
INSERT INTO public.wayline_runs VALUES ('3231eb9c-5907-47ae-9086-b9890bd0ccbe', 'sleeps', 1, '', 'errand', '{"assistant_id": "errand", "input": {"task": "note:once sleep:31622400 wait:early"}, "command": null, "checkpoint_id": null, "context": {}, "config": null, "metadata": null, "stream_mode": [], "stream_subgraphs": false, "stream_resumable": true, "strict_resume": true, "multitask_strategy": "reject", "if_not_exists": "create", "on_disconnect": "continue", "on_completion": "delete", "durability": "sync", "after_seconds": null, "webhook": null, "is_from_chat": false, "no_waits": false, "is_new_task": true}', 'interrupted', 0, 1, '1f209408-9dc9-62c6-8000-5d08cffe8bec', '{62c316f6117957df444c6686d6777d11, "__interrupt__": [{"value": {"type": "sleep", "until": "2028-01-06T19:45:19.770304+00:00", "description": "Sleeping until 2028-01-06 19:45:19 UTC"}, "id": "50264a2e4d86dbbf5e7ab118b944a527", "response_schema": {"$comment": "wayline:wait", "not": {}}}]}', 1799178319.6645517, 1799178319.7903175, '', NULL, 0, NULL);
INSERT INTO public.wayline_runs VALUES ('528a7d21-c6d0-4f3f-9909-dc222670be88', 'waits', 1, '', 'errand', '{"assistant_id": "errand", "input": {"task": "wait:paid"}, "command": null, "checkpoint_id": null, "context": {}, "config": null, "metadata": null, "stream_mode": [], "stream_subgraphs": false, "stream_resumable": true, "strict_resume": true, "multitask_strategy": "reject", "if_not_exists": "create", "on_disconnect": "continue", "on_completion": "delete", "durability": "sync", "after_seconds": null, "webhook": null, "is_from_chat": false, "no_waits": false, "is_new_task": true}', 'interrupted', 0, 1, '1f209408-9fe9-661e-8000-1f2fa1e6ec8b', '{90d566d22e7325460df2f27813a43534, "__interrupt__": [{"value": {"type": "event", "until": null, "description": "Waiting for the event ''paid''", "name": "paid"}, "id": "a6a5bcb89bb37b14c31eadf4d33c8fd4", "response_schema": {"$comment": "wayline:wait", "not": {}}}]}', 1799178319.8947375, 1799178319.9925199, '', NULL, 0, NULL);
INSERT INTO public.wayline_runs VALUES ('ea672a8f-c268-4928-b955-29f898ef38c0', 'later', -1, '', 'errand', '{"assistant_id": "errand", "input": {"task": "note:later"}, "command": null, "checkpoint_id": null, "context": {}, "config": null, "metadata": null, "stream_mode": ["values"], "stream_subgraphs": false, "stream_resumable": false, "strict_resume": true, "multitask_strategy": "reject", "if_not_exists": "create", "on_disconnect": "continue", "on_completion": "delete", "durability": "sync", "after_seconds": 31622400.0, "webhook": null, "is_from_chat": false, "no_waits": false, "is_new_task": true}', 'delayed', 0, 0, NULL, NULL, 1799178320.2331219, 1799178320.2331219, '', NULL, 0, 1830800720.2307103);
INSERT INTO public.wayline_threads VALUES ('waits', '', 'waits', 'errand', '{}', 'interrupted', 0, 1, 1, 1799178319.8901567, 1799178319.9934237, 'wait:paid', 'event', '{"waits": {"a6a5bcb89bb37b14c31eadf4d33c8fd4": {"type": "event", "until": null, "name": "paid"}}, "asked": []}', 0);
INSERT INTO public.wayline_threads VALUES ('sleeps', '', 'sleeps', 'errand', '{}', 'interrupted', 0, 1, 1, 1799178319.6527395, 1799178320.170999, 'note:once sleep:31622400 wait:early', 'sleep', '{"waits": {"50264a2e4d86dbbf5e7ab118b944a527": {"type": "sleep", "until": 1830800719.770304, "name": ""}}, "asked": []}', 0);
INSERT INTO public.wayline_threads VALUES ('later', '', 'later', 'errand', '{}', 'idle', 0, 0, 0, 1799178320.2149298, 1799178320.2331219, 'note:later', NULL, NULL, 0);
INSERT INTO public.wayline_threads VALUES ('cron', '', 'cron', 'errand', '{}', 'idle', 0, 0, 0, 1799178320.2850919, 1799178320.2850919, NULL, NULL, NULL, 0);
INSERT INTO public.wayline_timers VALUES ('sleeps', 'sleeps', 1830800719.770304);
INSERT INTO public.wayline_timers VALUES ('e059d899-5a2e-4a73-a77a-3cbab988376a', 'later', 1799178320.2362869);
INSERT INTO public.wayline_timers VALUES ('cron:fe7cb32b-0f25-452e-8342-8d6dd1425787', 'cron:fe7cb32b-0f25-452e-8342-8d6dd1425787', 1830297600);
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
