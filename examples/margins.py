"""Two companies' profit margins compared. The companies are made up.

python examples/margins.py
wayline run "Which has the higher profit margin, Norvik or Tessaly?" --tools examples/margins.py --strategy hybrid
"""

from wayline import ToolPolicy, build_agent, chat_model
from wayline.tools import calculator

ACCOUNTS = {"norvik": {"revenue": 840, "profit": 126}, "tessaly": {"revenue": 410, "profit": 82}}


@ToolPolicy(read_only=True)
def profit_margin(company: str) -> float:
    """A company's profit margin, in percent."""
    if (accounts := ACCOUNTS.get(company.lower())) is None:
        raise ValueError(f"no accounts for {company!r}; there are accounts for {', '.join(ACCOUNTS)}")
    return round(100 * accounts["profit"] / accounts["revenue"], 1)


tools = [profit_margin, calculator]

if __name__ == "__main__":
    agent = build_agent(chat_model(), tools, strategy="hybrid")
    result = agent.invoke({"task": "Which has the higher profit margin, Norvik or Tessaly?"})
    print(result["plan"], result["answer"], result["usage"], sep="\n\n")
