// Unpacks what formats/page.py wrote, and joins the view, its controls and the buttons.

const SHORTEST_CONTEXT_LIFE = 10_000; // Milliseconds. A new context that is lost sooner is not replaced unasked.

const main = document.querySelector("main");
const status = document.querySelector("[role=status]");
const [help, helpButton, resetButton, rideButton] = ["help", "toggle-help", "reset", "ride"].map((id) =>
  document.getElementById(id),
);

function say(text) {
  status.textContent = text;
  status.hidden = !text;
}

function fail(error) {
  say(`The scene cannot be shown: ${error.message ?? error}. It needs an undamaged file, and a recent browser with WebGL 2.`);
  throw error;
}

function showHelp(isShown) {
  help.hidden = !isShown;
  helpButton.setAttribute("aria-expanded", isShown);
}

// The files in an element, which are in base64, with spaces between them.
function embedded(id) {
  const texts = document.getElementById(id).textContent.split(" ").filter(Boolean);
  return texts.map((text) => fetch(`data:application/gzip;base64,${text}`));
}

async function importLibrary() {
  const source = (await embedded("library")[0]).body.pipeThrough(new DecompressionStream("gzip"));
  const module = new Blob([await new Response(source).arrayBuffer()], { type: "text/javascript" });
  return import(URL.createObjectURL(module));
}

async function start() {
  const description = JSON.parse(document.getElementById("scene").textContent);
  const library = await importLibrary();
  const files = await Promise.all(embedded("layers").map(async (response) => (await response).arrayBuffer()));
  const view = new View(library, description);
  let display;
  let replacedAt = -Infinity;

  async function openDisplay() {
    display = await Display.open(library, description, files, view, onContextLost);
    main.replaceChildren(display.canvas);
    await display.update();
    say("");
  }
  function onContextLost() {
    main.replaceChildren();
    if (performance.now() - replacedAt < SHORTEST_CONTEXT_LIFE) {
      return say("The browser keeps losing its WebGL context. Close other tabs, and reload the page.");
    }
    say("The browser lost its WebGL context. Drawing the scene again…");
    requestAnimationFrame(() => {
      replacedAt = performance.now(); // In a hidden tab, this waits until it is shown.
      openDisplay().catch(fail);
    });
  }

  const buttons = description.viewpoints.map(({ name }, number) =>
    Object.assign(document.createElement("button"), { textContent: name, onclick: () => jump(number) }),
  );
  function markChosen(chosen) {
    buttons.forEach((button, number) => button.setAttribute("aria-pressed", number === chosen));
  }
  function ride(isRiding) {
    view.isRiding = isRiding;
    rideButton.setAttribute("aria-pressed", isRiding);
  }
  function jump(number) {
    view.jump(number);
    ride(true);
    markChosen(number);
    display.update();
  }
  let isHelpUnasked = true;
  function onMove() {
    if (isHelpUnasked) showHelp(false);
    markChosen(null);
    display.update();
  }
  function onTime(time) {
    if (time === view.wantedTime) return;
    view.wantedTime = time;
    if (isHelpUnasked) showHelp(false);
    if (!view.isRiding) markChosen(null);
    display.update();
  }

  await openDisplay();
  document.querySelector("nav").append(...buttons);
  markChosen(0);
  showHelp(true);
  helpButton.hidden = resetButton.hidden = false;
  helpButton.onclick = () => {
    isHelpUnasked = false;
    showHelp(help.hidden);
  };
  const timeline = description.path?.length > 1 ? new Timeline(description.path.at(-1)[0], onTime) : null;
  resetButton.onclick = () => {
    timeline?.play(false);
    timeline?.seek(0);
    jump(0);
  };
  rideButton.onclick = () => (view.isRiding ? ride(false) : jump(description.viewpoints.indexOf(view.lens)));
  addEventListener("keydown", (event) => event.key === "Home" && resetButton.click());
  addEventListener("resize", () => display.update());
  listenToPointers(main, view, onMove);
  listenToKeys(view, onMove);
}

start().catch(fail);
