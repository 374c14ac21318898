"""Choose a dialect by the model's profile."""

from wayline.engine.model.dialects.asking import Turn, TurnRequest
from wayline.engine.model.dialects.base import Dialect
from wayline.engine.model.dialects.json import JsonDialect
from wayline.engine.model.dialects.native import NativeDialect
from wayline.engine.model.profile import profile_of
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.reply import Reply
from wayline.engine.model.setup import Setup
from wayline.engine.run.scope import Scope
from wayline.state.trace import Repair


def dialect_for(setup: Setup, role: str) -> Dialect:
    """The dialect of a role's model, where native tool calls play no part."""
    return (profile_of(setup.model_for(role)).dialect or JsonDialect)(setup)


class AutoDialect(NativeDialect):
    """Native calls, until the endpoint shows that it cannot do them."""

    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        profile = profile_of(asked.request.model)
        is_native_only = bool(asked.tools.hosted) or not asked.tools
        if profile.native_tools is not False or is_native_only:
            try:
                return await super().turn(scope, asked)
            except Refused as error:
                if profile.native_tools or is_native_only:
                    raise
                scope.log(Repair(text=f"Switched to the json protocol. {error}"))
        found = await dialect_for(self.setup, "executor").turn(scope, asked)
        profile.native_tools = False  # only now: the refusal may have had another cause
        return found
