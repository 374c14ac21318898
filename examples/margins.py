"""Two companies' profit margins compared. The companies are made up.

python examples/margins.py
wayline run "Which has the higher profit margin, Norvik or Tessaly?" --tools examples/margins.py --strategy hybrid
"""

from wayline import build_agent, chat_model

ACCOUNTS = {"norvik": {"revenue": 840, "profit": 126}, "tessaly": {"revenue": 410, "profit": 82}}


def financials(company: str) -> dict[str, int]:
    """Gives a company's revenue and profit."""
    if company.lower() not in ACCOUNTS:
        raise ValueError(f"no accounts for {company!r}; there are accounts for {', '.join(ACCOUNTS)}")
    return ACCOUNTS[company.lower()]


def margin(profit: float, revenue: float) -> float:
    """The profit margin, in percent."""
    return round(100 * profit / revenue, 1)


tools = [financials, margin]

if __name__ == "__main__":
    agent = build_agent(chat_model(), tools, strategy="hybrid")
    result = agent.invoke({"task": "Which has the higher profit margin, Norvik or Tessaly?"})
    print(result["plan"], result["answer"], result["usage"], sep="\n\n")
