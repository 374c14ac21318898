// Runs a useStream hook, and leaves what it returns in window.stream. `locked` is agent-chat-ui's version of `runs`.
import { useStream as useRuns } from "@langchain/langgraph-sdk/react";
import { useStream as useCommands } from "@langchain/react";
import { useStream as useLocked } from "locked-sdk/react";
import { createElement, useState } from "react";
import { createRoot } from "react-dom/client";

window.shown = () => stream.messages.map((message) => message.text ?? message.content);
window.mount = (hook, options) => {
  window.texts = new Set();
  function Chat() {
    const [threadId, onThreadId] = useState(options.threadId ?? null);
    const stream = { locked: useLocked, runs: useRuns, commands: useCommands }[hook]({ ...options, threadId, onThreadId });
    Object.assign(window, { stream, threadId });
    window.texts.add(shown().at(-1));
    return null;
  }
  createRoot(document.body.appendChild(document.createElement("div"))).render(createElement(Chat));
};
