"""Typical mistakes. mypy and pyright must each report every line that ends in `# wrong`, and no other."""

from wayline import NodeRuntime, Workflow, build_agent, resume

from .right import Finding, Graded, Question, User, agent, grade, model, plain, shopper

flow = Workflow(Graded, User, input_schema=Question)
graph = flow.compile()


def inputs() -> None:
    agent.invoke({"taks": "Find it."})  # wrong
    agent.invoke({"task": 3})  # wrong
    agent.stream({"question": "Find it."})  # wrong
    agent.batch([{"prompt": "Find it."}])  # wrong
    graph.invoke({"pgae": "Text."})  # wrong
    graph.invoke("Text.")  # wrong


async def contexts() -> None:
    agent.invoke("Find it.", context="ann")  # wrong
    await agent.ainvoke("Find it.", context=Finding(quote="ann"))  # wrong
    agent.astream("Find it.", stream_mode="custom", context={"user": "ann"})  # wrong
    agent.invoke("Find it.", contxt=User("ann"))  # wrong
    graph.invoke({"page": "Text."}, context=3)  # wrong


def outputs() -> None:
    print(agent.invoke("Find it.")["output"].quote)  # wrong
    print(agent.invoke("Find it.")["output"][0].qoute)  # wrong
    print(agent.invoke("Find it.")["anwser"])  # wrong
    print(plain.invoke("Find it.")["output"].quote)  # wrong
    print(shopper.invoke("Shop.")["output"].price)  # wrong
    print(graph.invoke({"page": "Text."}, version="v2").value["relevnat"])  # wrong


def output_after_a_pause() -> int:
    result = agent.invoke("Find it.")
    if "__interrupt__" in result:
        return 0
    return result["output"]  # wrong


def settings() -> None:
    build_agent(model, output=Finding(quote="a"))  # wrong
    build_agent(model, stratgey="hybrid")  # wrong
    build_agent(model, nodes=[grade])  # wrong
    flow.add_node(grade, retry=3)  # wrong
    flow.add_agent("find", agent, task="{page}", into="page", retry_policy=3)  # wrong
    Workflow(Graded, Finding).add_node(grade)  # wrong


def decisions() -> None:
    resume({"id": {"type": "aprove"}})  # wrong
    resume({"id": {"type": "respond"}})  # wrong
    resume({"type": "approve"})  # wrong


def events() -> None:
    for event in agent.stream("Find it.", stream_mode="custom"):
        print(event.text)  # wrong
        if event.kind == "observation":
            print(event.reset)  # wrong


def nodes(state: Graded, runtime: NodeRuntime[User]) -> str:
    print(runtime.context.nmae)  # wrong
    return runtime.ask("Is it relevant?", output=bool)  # wrong
