"""LangChain's `AgentMiddleware`, unchanged, around the two chains and as nodes. It is imported only when it is used."""
