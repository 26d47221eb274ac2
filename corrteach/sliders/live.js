// The browser's half of live.py. It sends a `request`, and gets back an `answer` that names that request.
// Only the browser can say that a picture is out of date, for Python may be busy or gone.

const GRACE_SECONDS = 0.4; // so that an ordinary drag does not flicker
const PATIENCE_SECONDS = 3;

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

// A comma is a decimal point, except that "1,000" could be either and so is not a number.
function typedNumber(text) {
  const plain = text.trim().replace("−", "-");
  if (!plain || /^[-+]?[1-9]\d{0,2},\d{3}$/.test(plain)) return NaN;
  return Number(plain.replace(",", "."));
}

// Keeps a slider and its box in step. `moved` gets the value, and whether the reader has let go.
function connect(row, value, moved) {
  const [range, box] = row.querySelectorAll("input");
  const choices = JSON.parse(row.dataset.choices);
  const show = number => {
    range.value = number;
    box.value = choices[number] ?? number;
    box.setCustomValidity("");
    range.setAttribute("aria-valuetext", box.value);
  };
  const move = (number, released) => {
    show((value = number));
    moved(number, released);
  };
  range.oninput = () => move(range.valueAsNumber, false);
  range.onchange = () => move(range.valueAsNumber, true);
  box.oninput = () => box.setCustomValidity("");
  box.onblur = () => show(value);
  box.onchange = () => {
    const number = typedNumber(box.value);
    const whole = JSON.parse(row.dataset.whole);
    if (number >= range.min && number <= range.max && (!whole || Number.isInteger(number))) return move(number, true);
    const kind = whole ? "a whole number" : "a number";
    box.setCustomValidity(`Type ${kind} from ${range.min} to ${range.max}, with no mark between thousands.`);
    box.reportValidity();
  };
  show(value);
}

function render({ model, el }) {
  el.innerHTML = model.get("markup");
  const [picture, note, bar, run, newData] = ["img", "[role=status]", "progress", "[name=run]", "[name=new]"].map(
    selector => el.querySelector(selector),
  );
  const redraw = model.get("redraw");
  const values = [...model.get("request").values];
  const waiting = () => model.get("request").count !== model.get("answer").request.count;
  let since = 0; // when the wait for the next picture began
  let timer;

  function whyOutOfDate(waited) {
    const { request, problem, seconds } = model.get("answer");
    if (waiting()) {
      if (waited > PATIENCE_SECONDS + 2 * seconds)
        return "Python is busy, or has been restarted. If nothing is running, run the cells again.";
      return waited > GRACE_SECONDS || note.textContent ? "Drawing…" : "";
    }
    if (same(values, request.values)) return problem;
    return redraw === "button" ? "Press Run to draw it again." : "Let go to draw it again.";
  }

  function refresh() {
    const waited = (performance.now() - since) / 1000;
    const reason = whyOutOfDate(waited);
    const text = reason && `This picture is out of date. ${reason}`;
    if (note.textContent !== text) note.textContent = text;
    // The bar fills at the pace of the last run.
    bar.hidden = !(redraw === "button" && waiting());
    bar.value = Math.min(0.95, waited / model.get("answer").seconds);
    for (const button of [run, newData]) button.setAttribute("aria-disabled", !bar.hidden);
    clearTimeout(timer);
    if (waiting()) timer = setTimeout(refresh, 100);
  }

  function ask(nextData = 0) {
    const { new_data, count } = model.get("request");
    if (!waiting()) since = performance.now();
    model.set("request", { values: [...values], new_data: new_data + nextData, count: count + 1 });
    refresh();
    model.save_changes();
  }

  function showAnswer() {
    picture.src = model.get("answer").picture;
    newData.hidden = !model.get("answer").random;
    note.textContent = "";
    since = performance.now();
    refresh();
  }

  el.querySelectorAll("[data-choices]").forEach((row, index) =>
    connect(row, values[index], (value, released) => {
      values[index] = value;
      const due = redraw === "drag" || (redraw === "release" && released);
      if (due && !same(values, model.get("request").values)) ask();
      else refresh();
    }),
  );
  run.hidden = redraw !== "button";
  run.onclick = () => bar.hidden && ask();
  newData.onclick = () => bar.hidden && ask(1);
  // A notebook takes plain keys, the arrows among them, as commands.
  el.onkeydown = event => event.shiftKey || event.ctrlKey || event.metaKey || event.stopPropagation();
  model.on("change:answer", showAnswer);
  showAnswer();
  return () => clearTimeout(timer);
}

export default { render };
