"""What runs in the browser, which holds all that a visitor has chosen. `page.py` calls it."""

import json
from typing import Any

from .backend import MAX_PHRASES
from .examples import MAX_EXAMPLES

# Gradio reloads the page after one lost request. The server keeps nothing of a visit, so a request
# can simply be sent again.
RETRY = r"""
const send = window.fetch.bind(window);
const offline = Object.assign(document.createElement("div"), {
  id: "offline", role: "alert", textContent: "No connection to the demo. Trying again...",
});

async function whole(url, options) {
  const reply = await send(url, options);
  if (reply.status > 501) throw new Error("The demo is not running.");  // as a proxy answers
  await reply.clone().blob();
  return reply;
}

async function patiently(api, url, options) {
  for (let tries = 0; tries < 3; tries++) {
    try {
      return await whole(url, options);
    } catch {
      while (!(await whole(`${api}/app_id`).catch(() => null))) {
        document.body.append(offline);
        await new Promise(resume => setTimeout(resume, 500));
      }
      offline.remove();
    }
  }
  return send(url, options);
}

const latest = {};  // each event's requests go in turn, so that its last answer is the newest
window.fetch = (url, options) => {
  const [, api, route] = String(url).match(/(.*\/gradio_api)\/(run|upload)\b/) ?? [];
  if (!api) return send(url, options);
  const event = route == "run" ? JSON.parse(options.body).fn_index : route;
  const next = () => patiently(api, url, options);
  return (latest[event] = Promise.resolve(latest[event]).then(next, next));
};
"""

GESTURES = r"""
const chooser = () => document.querySelector("#photo input[type=file]");

function take(event, files) {
  if (!files.length) return;
  event.preventDefault();
  event.stopPropagation();
  const first = new DataTransfer();
  first.items.add(files[0]);
  if (chooser()) Object.assign(chooser(), {files: first.files}).dispatchEvent(new Event("change"));
}

function enlarge(picture) {
  const {naturalWidth: width, naturalHeight: height} = picture;
  const now = Math.min(picture.clientWidth / width, picture.clientHeight / height);
  const fitting = Math.min(innerWidth / width, innerHeight / height);
  const dialog = Object.assign(document.createElement("dialog"), {id: "enlarged"});
  const large = Object.assign(new Image(), {src: picture.src, alt: picture.alt});
  const scale = fitting > 1.4 * now ? fitting : 2.5 * now;
  Object.assign(large, {width: width * scale, height: height * scale});
  Object.assign(dialog, {onclick: () => dialog.close(), onclose: () => dialog.remove()});
  document.body.appendChild(dialog).append(large);
  dialog.showModal();
  large.scrollIntoView({block: "center", inline: "center"});
}

const on = (type, listener) => document.addEventListener(type, listener, true);
on("keydown", ({key}) => key == "Escape" && endMarking(null));
on("dragover", event => event.dataTransfer.types.includes("Files") && event.preventDefault());
on("drop", event => take(event, event.dataTransfer.files));
// Or the drawn picture, dragged a little, would become the next photo.
on("dragstart", event => event.target.tagName == "IMG" && event.preventDefault());
on("click", ({target}) => {
  if (!target.closest("#picture")) return endMarking(null);
  if (target.closest("#marking")) return;
  const picture = document.querySelector("#picture img");
  picture ? enlarge(picture) : chooser()?.click();
});
// Gradio would turn a threshold of 50 into 1 here.
on("blur", event => event.target.type == "number" && event.stopPropagation());
"""

MARKING = r"""
let endMarking = () => {};

// The box that the visitor drags, as xyxy in fractions of the photo, or null if they give up.
function dragBox(picture) {
  const frame = picture.closest("#picture");
  const sheet = Object.assign(document.createElement("div"), {id: "marking"});
  const outline = sheet.appendChild(document.createElement("div"));
  let start, box;

  function place({clientX, clientY}) {
    const {left, top, width, height} = picture.getBoundingClientRect();
    const scale = Math.min(width / picture.naturalWidth, height / picture.naturalHeight);
    const [across, down] = [picture.naturalWidth * scale, picture.naturalHeight * scale];
    const x = (clientX - left - (width - across) / 2) / across;
    const y = (clientY - top - (height - down) / 2) / down;
    const {left: x0, top: y0} = sheet.getBoundingClientRect();
    const [u, v] = [x, y].map(each => Math.min(1, Math.max(0, each)));
    return {u, v, x: clientX - x0 + (u - x) * across, y: clientY - y0 + (v - y) * down};
  }

  sheet.onpointerdown = event => {
    sheet.setPointerCapture(event.pointerId);
    [start, box] = [place(event), null];
  };
  sheet.onpointermove = event => {
    if (!start) return;
    const now = place(event), span = key => [start[key], now[key]].sort((a, b) => a - b);
    const [[x0, x1], [y0, y1], [u0, u1], [v0, v1]] = [..."xyuv"].map(span);
    outline.style = `left: ${x0}px; top: ${y0}px; width: ${x1 - x0}px; height: ${y1 - y0}px`;
    box = Math.min(x1 - x0, y1 - y0) > 4 ? [u0, v0, u1, v1] : null;
  };
  sheet.onpointerup = () => {
    start = null;
    outline.removeAttribute("style");
    if (box) endMarking(box);
  };
  frame.append(sheet);
  frame.scrollIntoView({block: "nearest"});
  return new Promise(resolve => (endMarking = given => {
    resolve(given);
    setTimeout(() => sheet.remove());  // after the click that ends a drag, which would enlarge
  }));
}
"""

STEPS = r"""
const update = props => ({__type__: "update", ...props});
const note = text => update({value: text, visible: text != ""});
const keep = count => Array(count).fill(update({}));
const key = phrase => phrase.trim().toLowerCase();
const lines = text => (text ?? "").split("\n").filter(key);
let added = [];  // the phrases that came with this photo, and go with it
let isThresholdChosen = false, changes = 0;

// The phrases' field and its note, with `more` added and `gone` taken out.
function edit(text, more, gone = []) {
  const kept = lines(text).filter(line => !gone.includes(key(line))), known = kept.map(key);
  const fresh = more.filter(each => !known.includes(key(each)));
  const count = known.flatMap(line => line.split(/[,;|]|\. /)).filter(key).length;  // with lists
  const fitting = fresh.splice(0, Math.max(0, MAX_PHRASES - count));
  added.push(...fitting.map(key));
  const left = `Not added, as the demo takes ${MAX_PHRASES} phrases: ${fresh.join(", ")}`;
  // Writing the same text back could undo a key that was pressed just now.
  const isSame = !fitting.length && kept.length == lines(text).length;
  return [isSame ? update({}) : [...kept, ...fitting].join("\n"), note(fresh.length ? left : "")];
}

// The examples with one more, their button, the switch for every instance, and a redraw.
function addExample(marks, photo, box) {
  const all = [...JSON.parse(marks || "[]"), [photo, box]].slice(-MAX_EXAMPLES);
  const label = `Clear ${all.length} example${all.length > 1 ? "s" : ""}`;
  return [JSON.stringify(all), update({value: label, visible: true}), true, ++changes];
}

function choose(photo, text, phrases) {
  endMarking(null);
  return [photo, ++changes, note(""), ...edit(text, phrases, added.splice(0))];
}

window.paml = {
  example: (text, photo, phrases) => choose(photo, text, phrases),
  // The drop zone is emptied at once, so that the next photo can land in it.
  upload: (file, text) => [...choose(file.path, text, []), null],
  async mark(photo, marks) {
    const picture = document.querySelector("#picture img");
    if (!picture) chooser()?.click();
    const box = picture && (await dragBox(picture));
    return box ? addExample(marks, photo, box) : keep(4);
  },
  crop: (file, marks) => addExample(marks, file.path, null),
  clear: () => ["", update({visible: false}), update({}), ++changes],
  type(text) {
    added = added.filter(each => lines(text).map(key).includes(each));
    return note("");
  },
  slide: threshold => void (isThresholdChosen = threshold != null),
  switch: (isOn, own) => [isThresholdChosen ? update({}) : own[Number(isOn)], ++changes],
  measure(inputs) {
    const frame = document.querySelector("#picture");
    return [...inputs.slice(0, 6), [frame.clientWidth, frame.clientHeight]];
  },
  dropOther: (photo, shown) =>
    photo == shown ? keep(4) : [null, update({value: "Working on the photo...", elem_classes: []}),
                                update({visible: false}), ""],
  startCaption: () => note("Writing a caption..."),
  showCaption(photo, text, reply) {
    if (reply?.photo != photo) return keep(4);
    if (reply.is_loading) return [note(reply.text), ++changes, ...keep(2)];
    return [note(reply.text), ...keep(1), ...edit(text, reply.phrases)];
  },
  save(file) {
    if (file) Object.assign(document.createElement("a"), {href: file.url, download: ""}).click();
  },
};
"""

LIMITS = f"const MAX_PHRASES = {MAX_PHRASES}, MAX_EXAMPLES = {MAX_EXAMPLES};"
SCRIPT = f"if (!window.paml) {{ {LIMITS}{RETRY}{GESTURES}{MARKING}{STEPS}}}"


def in_browser(step: str, inputs: list[Any], outputs: list[Any], *constants: Any) -> dict[str, Any]:
    """The arguments of a Gradio event that calls one of `STEPS`, and never the server."""
    given = f"...values.slice(0, {len(inputs)}), ...{json.dumps(constants)}"
    js = f"(...values) => window.paml.{step}({given})"
    return {"fn": None, "js": js, "inputs": inputs, "outputs": outputs, "api_visibility": "private"}
