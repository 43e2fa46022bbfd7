// Page startup: decompresses plotly.js and the report data, then renders the report.

import { createElement, requireElement } from "#report/common/dom.js";

/** Returns the text of an element whose content is deflated and base64-encoded. @param {string} selector */
function decompressElement(selector) {
  const binary = atob(requireElement(selector).textContent);
  const compressed = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) compressed[index] = binary.charCodeAt(index);
  return new Response(new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

/**
 * Calls `renderReport` once the global `Plotly` is defined. An error replaces the page's status line.
 * @template Data
 * @param {(data: Data) => void} renderReport
 */
export async function loadPage(renderReport) {
  const status = requireElement("#status");
  try {
    const [plotlySource, json] = await Promise.all(
      ["#compressed-plotly", "#compressed-data"].map(decompressElement),
    );
    document.head.append(createElement("script", { textContent: plotlySource }));
    renderReport(JSON.parse(json));
    status.remove();
  } catch (error) {
    Object.assign(status, { className: "warning", textContent: `Not all figures could be drawn: ${error}` });
    throw error;
  }
}
