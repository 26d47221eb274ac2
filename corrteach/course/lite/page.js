// What the course adds to JupyterLite's page: it says what Python is doing, and guards the student's files.

const hasPath = new URLSearchParams(location.search).has("path"); // before JupyterLite takes it out
while (!window.jupyterapp) await new Promise((resume) => setTimeout(resume, 100));
const { commands, restored, serviceManager, shell } = window.jupyterapp;
const { contents } = serviceManager;
const tabs = () => [...shell.widgets("main")];

const LONG_MS = 10_000;
const banner = document.body.appendChild(document.createElement("div"));
banner.className = "corrteach-status";
banner.setAttribute("role", "status");

let loading = "Loading Python.";
new BroadcastChannel("corrteach").onmessage = (event) => (loading = event.data); // from loader.js
const used = new WeakSet();
let lastIdle = Date.now();

function status() {
  const notebook = shell.currentWidget;
  const kernel = notebook?.sessionContext?.session?.kernel;
  if (kernel?.status !== "busy") lastIdle = Date.now();
  if (!kernel) return notebook?.sessionContext?.isReady === false ? loading : "";
  if (!["idle", "busy"].includes(kernel.status)) return loading;
  if (Date.now() - lastIdle > LONG_MS)
    return "Python is at work, and sliders wait for it. To stop it, choose Kernel ▸ Restart Kernel.";
  if (notebook.content?.activeCellIndex) used.add(kernel);
  return used.has(kernel) ? "" : "Python is ready. Press Shift+Enter for each cell, or choose Run ▸ Run All Cells.";
}

setInterval(() => {
  const text = status();
  if (banner.textContent !== text) banner.textContent = text;
}, 250);

// A save that began while a slow one was under way would take it for someone else's, and ask what to do.
const queued = new WeakSet();
shell.currentChanged.connect((_, { newValue }) => queueSaves(newValue?.context));
for (const tab of tabs()) queueSaves(tab.context);

function queueSaves(context) {
  if (!context || queued.has(context)) return;
  queued.add(context);
  const save = context.save.bind(context);
  let last = Promise.resolve();
  context.save = () => (last = last.then(save, save));
}

commands.addCommand("corrteach:download", {
  label: "Download",
  caption: "Download this notebook, to hand it in or to keep it",
  async execute() {
    await shell.currentWidget.context.save(); // or the last second's typing would be missing
    await commands.execute("docmanager:download");
  },
});

// Or a browser that is short of space may clear the student's work.
let persistence;
contents.fileChanged.connect(() => (persistence ??= navigator.storage?.persist()));

// Uploads are kept as bytes, and JupyterLite would give an editor their base64 in place of their text.
const get = contents.get.bind(contents);
contents.get = async (path, options) => {
  const file = await get(path, options);
  if (options?.format !== "text" || file.format !== "base64" || !file.content) return file;
  return { ...file, format: "text", content: new TextDecoder("utf-8", { fatal: true }).decode(bytesOf(file)) };
};

function bytesOf({ format, content }) {
  if (format === "base64") return Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0));
  return new TextEncoder().encode(format === "json" ? JSON.stringify(content) : content);
}

// The page's half of `mirror` in loader.js: take the files that Python wrote, and give it those that changed.
const mirror = new BroadcastChannel("corrteach-files");
let inTurn = Promise.resolve();
mirror.onmessage = ({ data }) => (inTurn = inTurn.then(() => exchange(data)).catch(console.error));

async function exchange({ client, written, known }) {
  const notebook = tabs().find((tab) => tab.sessionContext?.session?.kernel?.clientId === client);
  if (!notebook || !written) return;
  const folder = notebook.sessionContext.path.replace(/[^/]*$/, "");
  for (const [name, bytes] of written) {
    const content = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    await contents.save(folder + name, { name, type: "file", format: "base64", content });
  }
  if (!known) return;
  const changed = [];
  for (const { name, path, type, last_modified } of (await get(folder.slice(0, -1), { content: true })).content)
    if (type === "file" && known[name] !== last_modified)
      changed.push([name, bytesOf(await get(path, { content: true })), last_modified]);
  mirror.postMessage({ client, changed });
}

await restored;
if (!hasPath && !tabs().some((tab) => tab.context)) commands.execute("docmanager:open", { path: "start-here.md" });

// A reload or a bookmark opens the notebook in view. Restoring the others would start a Python for each.
setInterval(() => {
  const path = shell.currentWidget?.context?.path;
  const search = `?path=${encodeURIComponent(path)}&reset`;
  if (path?.endsWith(".ipynb") && location.search !== search) history.replaceState(null, "", search);
}, 1000);
