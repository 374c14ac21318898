"""One run: its journal, ledger, meter, stop signal and storage, and one code path for sync and async."""
