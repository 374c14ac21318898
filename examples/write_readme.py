"""An agent looks through a project and writes its missing README. It asks before it writes.

python examples/write_readme.py path/to/project
"""

import sys
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from wayline import Plan, Step, build_agent, chat_model
from wayline.tools import file_tools

# What is certain is fixed: list, then write. Only the reading and the wording are left to the model.
PLAN = Plan(
    steps=[
        Step(id="E1", tool="list_files"),
        Step(id="E2", goal="Read the most important of the files #E1, and say what the project does."),
        Step(
            id="E3", prompt="Write a README in Markdown, of a title and three sentences. Files: #E1. The project: #E2"
        ),
        Step(id="E4", tool="write_file", args={"path": "README.md", "text": "#E3"}),
    ],
    answer="#E4",
)

if __name__ == "__main__":
    project = Path(sys.argv[1] if sys.argv[1:] else ".")
    if (project / "README.md").exists():
        sys.exit(f"{project} has a README.md already.")
    agent = build_agent(chat_model(), file_tools(project), plan=PLAN, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "readme"}}
    result = agent.invoke({"task": "Write this project's README.md."}, config)
    while pending := result.get("__interrupt__"):
        agreed = input(f"{pending[0].value['description']}\nWrite it? [y/N] ").lower().startswith("y")
        result = agent.invoke(Command(resume={pending[0].id: {"type": "approve" if agreed else "reject"}}), config)
    print(result["answer"], result["usage"], sep="\n")
