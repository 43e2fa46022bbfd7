// DOM construction. User-supplied strings enter the page only as text nodes, never as markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Children that are `false`, `null` or `undefined` are omitted.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** @param {string} selector */
export function requireElement(selector) {
  const element = document.querySelector(selector);
  if (!element) throw new Error(`no element matches the selector ${selector}`);
  return element;
}

/** @param {string} text */
export const createCaption = (text) => createElement("p", { className: "caption" }, text);

/**
 * @param {string} id
 * @param {string} title
 */
export function appendSection(id, title) {
  return requireElement("main").appendChild(createElement("section", { id }, createElement("h2", {}, title)));
}
