// DOM helpers. Strings only ever become text nodes, never markup.

// Invisible text: leading, trailing or repeated spaces, other whitespace, and zero-width characters. In emoji
// and in scripts that join letters, zero-width characters have a visible effect and are not matched.
const WHITESPACE_PATTERN = String.raw`^ +| +$| {2,}|(?! )[\p{Z}\p{Cc}\u2800\u200b\u2060\ufeff\p{Bidi_Control}]`;
const ZERO_WIDTH_PATTERN = String.raw`(?<=^|[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}\p{P} ]|\d(?!\ufe0f\u20e3))\p{DI}+`;
const INVISIBLE_PATTERN = new RegExp(`(${WHITESPACE_PATTERN}|${ZERO_WIDTH_PATTERN})`, "gu");

export const getElement = (id) => document.getElementById(id);

function populateElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const createHtmlElement = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvgElement = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function setTexts(texts) {
  for (const [id, text] of Object.entries(texts)) {
    // Rewriting the same text would drop the reader's selection.
    if (getElement(id).textContent !== text) getElement(id).textContent = text;
  }
}

// `rows` are arrays of strings. Unchanged rows are not rewritten, which preserves the user's selection.
export function setRows(id, rows) {
  if (getElement(id).textContent === rows.flat().join("")) return;
  getElement(id).replaceChildren(
    ...rows.map((cells) =>
      createHtmlElement("tr", {}, ...cells.map((text) => createHtmlElement("td", {}, text))),
    ),
  );
}

// Renders an id, highlighting the invisible characters that would make two different ids look alike.
export function renderId(id) {
  const formatCodePoint = (text) => `U+${text.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const parts = id
    .split(INVISIBLE_PATTERN)
    .map((text, index) =>
      index % 2 ? createHtmlElement("mark", { title: formatCodePoint(text) }, text) : text,
    );
  return createHtmlElement("bdi", {}, ...parts);
}

// Replaces invisible characters with a visible symbol, for the plain text of a <select>.
export const showInvisibleCharacters = (name) =>
  name.replace(INVISIBLE_PATTERN, (text) => "␣".repeat(text.length));
