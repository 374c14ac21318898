"""Two cities' temperatures compared. The readings are made up.

python examples/temperatures.py
wayline run "How much warmer is Cairo than Oslo?" --tools examples/temperatures.py --strategy rewoo
"""

from wayline import ToolPolicy, build_agent, chat_model
from wayline.tools import calculator

READINGS = {"oslo": 4, "cairo": 27, "lima": 19, "beijing": 11, "北京": 11, "shanghai": 18, "上海": 18}


@ToolPolicy(read_only=True)
def temperature(city: str) -> float:
    """The temperature in a city now, in degrees Celsius."""
    if city.lower() not in READINGS:
        raise ValueError(f"no reading for {city!r}; there are readings for {', '.join(READINGS)}")
    return READINGS[city.lower()]


tools = [temperature, calculator]

if __name__ == "__main__":
    agent = build_agent(chat_model(), tools, strategy="rewoo")
    result = agent.invoke({"task": "How much warmer is Cairo than Oslo?"})
    print(result["plan"], result["answer"], result["usage"], sep="\n\n")
