// What the course adds to the theme's pages.

const all = (selector) => [...document.querySelectorAll(selector)];

function adaptToDisk() {
  // A browser would show a linked notebook as raw text, so each link also carries the file's content.
  for (const link of all("a[download][data-content]"))
    link.href = `data:application/x-ipynb+json;base64,${link.dataset.content}`;
  // JupyterLite would stay blank. The front page says how to serve it.
  for (const link of all("a.corrteach-run"))
    link.href = `${document.documentElement.dataset.content_root}index.html#running-it-yourself`;
}

// Sphinx's search calls this. It wants every word, and cannot match the likes of "s" and "λ" in "Pagel's λ".
var splitQuery = (query) => {
  const words = query.match(/[\p{Letter}\p{Number}_]+/gu) ?? [];
  return words.some((word) => word.length > 2) ? words.filter((word) => word.length > 2) : words;
};

// A result carries the query to its page.
function carryQuery({ target }) {
  const link = target.closest("#search-results a");
  if (link) link.search = new URLSearchParams({ found: all("input[name=q]").find(({ value }) => value).value });
}

// Of the passages with most of the query in them, show a heading, or else the first.
function showMatch(query) {
  const stemmer = new Stemmer();
  const words = splitQuery(query.toLowerCase()).filter((word) => !stopwords.includes(word));
  const stems = words.map((word) => stemmer.stemWord(word).replace(/i$/, "")); // "family" becomes "famili"
  const score = (passage) => {
    const text = passage.textContent.toLowerCase();
    const count = [...words, ...stems, words.join(" ")].filter((word) => text.includes(word)).length;
    return count && count + passage.matches("h2, h3, h4") / 2;
  };
  const passages = all("article :is(h1, h2, h3, h4, p, dt, td, th, pre)");
  const best = passages.reduce((best, passage) => (score(passage) > score(best) ? passage : best));
  const pattern = new RegExp(`((?:${stems.join("|")})\\p{Letter}*)`, "iu");
  for (const element of [best, ...best.querySelectorAll(":not(.math, .math *)")])
    for (const node of [...element.childNodes].filter((node) => node instanceof Text)) {
      const marked = (text) => Object.assign(document.createElement("mark"), { textContent: text });
      node.replaceWith(...node.data.split(pattern).map((text, index) => (index % 2 ? marked(text) : text)));
    }
  best.closest("details")?.setAttribute("open", "");
  best.querySelector("mark")?.scrollIntoView({ block: "center", behavior: "instant" });
}

addEventListener("DOMContentLoaded", () => {
  if (location.protocol === "file:") adaptToDisk();
  for (const figure of all(".cell_output img"))
    figure.addEventListener("click", () => figure.classList.toggle("corrteach-fitted"));
});

addEventListener("load", async () => {
  await window.MathJax?.startup?.promise; // typesetting moves the text
  const query = new URLSearchParams(location.search).get("found");
  if (query && !location.hash) showMatch(query);
});

for (const event of ["pointerdown", "click"]) addEventListener(event, carryQuery);

// On a phone the contents are a drawer, which would hide the section that was chosen.
addEventListener("click", ({ target }) => target.closest("a[href]")?.closest("dialog")?.close());
