"""The errors that Wayline raises, classed by who can act on them."""

from wayline.state.errors import (
    AgentStopped,
    AuthorError,
    PlanError,
    ProviderError,
    ResumeError,
    ToolError,
    WaylineError,
)

__all__ = ["AgentStopped", "AuthorError", "PlanError", "ProviderError", "ResumeError", "ToolError", "WaylineError"]
