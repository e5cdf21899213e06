/** Reads a report without a browser. */
import { inflateSync } from 'node:zlib';

export function sectionOf(page, id) {
  return new RegExp(`<section id="${id}">.*?</section>`, 's').exec(page)?.[0];
}

export function textOf(markup) {
  return markup
    .replace(/<(script|style)\b.*?<\/\1>|<[^>]*>/gs, ' ')
    .replace(/&#(\d+);/g, (_entity, code) => String.fromCharCode(code))
    .replace(/\s+/g, ' ');
}

function pairsOf(packed) {
  const doubles = new Float64Array(Uint8Array.from(inflateSync(Buffer.from(packed, 'base64'))).buffer);
  let x = 0;
  return [...doubles.subarray(doubles.length / 2)].map((y, index) => [(x += doubles[index]), y]);
}

export function chartsOf(markup) {
  return [...markup.matchAll(/<script type="application\/json">(.*?)<\/script>/g)].map(([, json]) => {
    const { lines, marks } = JSON.parse(json);
    return { marks, lines: lines.map(({ label, points }) => ({ label, points: pairsOf(points) })) };
  });
}
