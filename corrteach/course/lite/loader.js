// The kernel's worker runs this in place of pyodide.js. It starts Pyodide with the course installed.

const news = new BroadcastChannel("corrteach"); // page.js shows what is said here
const BYTECODE = "/bytecode";

self.loadPyodide = async ({ distributionURL, archiveURL, course }) => {
  try {
    news.postMessage("Loading Python and its libraries. The first visit downloads about 50 MB.");
    importScripts(`${distributionURL}pyodide.js`); // which replaces this function
    const [pyodide, archive] = await Promise.all([
      self.loadPyodide({
        indexURL: distributionURL,
        packages: course.packages,
        env: { PYTHONSTARTUP: "/startup.py", PYTHONPYCACHEPREFIX: BYTECODE },
      }),
      fetch(archiveURL, { cache: "no-cache" }).then((response) => response.arrayBuffer()),
    ]);
    const lacking = course.packages.filter((name) => !(name in pyodide.loadedPackages));
    if (lacking.length) throw new Error(`${lacking.join(", ")} did not arrive`);

    news.postMessage("Starting Python. You can read on meanwhile.");
    const sitePackages = pyodide.runPython("__import__('site').getsitepackages()[0]");
    pyodide.unpackArchive(archive, "zip", { extractDir: sitePackages });
    pyodide.FS.writeFile("/startup.py", "__import__('corrteach.course.lite.startup').course.lite.startup.warm_up()");
    const beforeCell = [await keepBytecode(pyodide, course.built), mirror(pyodide)];
    const { loadPackagesFromImports } = pyodide; // which the kernel calls before every cell
    pyodide.loadPackagesFromImports = async (code) => {
      for (const step of beforeCell) await step();
      return loadPackagesFromImports(code);
    };
    return pyodide;
  } catch (error) {
    news.postMessage(`Python could not be loaded (${error.message}). Check the network, and reload this page.`);
    throw error;
  }
};

// Half the time of an import goes on compiling, so the browser keeps the result for the next notebook.
async function keepBytecode(pyodide, built) {
  const { FS } = pyodide;
  const sync = (reading) => new Promise((done) => FS.syncfs(reading, done)); // a failure only costs time
  FS.mkdirTree(BYTECODE);
  FS.mount(FS.filesystems.IDBFS, {}, BYTECODE);
  await sync(true);
  pyodide.pyimport("corrteach.course.lite.startup").reuse_bytecode(built);
  let saving = null;
  return () => void (saving ??= sync(false).then(() => (saving = null)));
}

// JupyterLite shows Python the student's files through a service worker, and a browser allows none on a plain
// http:// address, such as a laptop's in the room. There the notebook's folder is copied in and out at each cell.
function mirror(pyodide) {
  const { FS } = pyodide;
  const page = new BroadcastChannel("corrteach-files");
  const known = {}; // when each file had last changed, by the page's clock
  const copied = {}; // and by Python's
  const home = FS.cwd();
  const stamp = (name) => +FS.stat(`${home}/${name}`).mtime;
  let client;

  function copyOut() {
    const names = FS.readdir(home).filter((name) => FS.isFile(FS.stat(`${home}/${name}`).mode));
    const written = names.filter((name) => copied[name] !== stamp(name));
    for (const name of written) copied[name] = stamp(name);
    page.postMessage({ client, written: written.map((name) => [name, FS.readFile(`${home}/${name}`)]) });
  }

  return async () => {
    if (FS.analyzePath("/drive").exists) return;
    const { kernel_instance, ipython_shell } = pyodide.pyimport("pyodide_kernel");
    if (!client) ipython_shell.events.register("post_execute", copyOut);
    client = kernel_instance.get_parent().get("header").get("session");
    page.postMessage({ client, written: [], known });
    const changed = await new Promise((done) => {
      page.onmessage = ({ data }) => data.client === client && done(data.changed);
      setTimeout(done, 30_000, []); // the notebook has been closed
    });
    for (const [name, bytes, time] of changed) {
      FS.writeFile(`${home}/${name}`, bytes);
      [known[name], copied[name]] = [time, stamp(name)];
    }
  };
}
