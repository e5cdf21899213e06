/** The Chromium on the path, with no network. */
import { execFileSync } from 'node:child_process';
import { pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';

export function launchChromium() {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}

/** Opens a report and waits for its first chart. `complaints` gathers errors, refusals and requests. */
export async function openReport(browser, path, options) {
  const page = await browser.newPage({ offline: true, viewport: { width: 1200, height: 900 }, ...options });
  const [url, complaints] = [pathToFileURL(path).href, []];
  page.setDefaultTimeout(120_000);
  page.on('console', (message) => message.type() === 'error' && complaints.push(message.text()));
  page.on('pageerror', (error) => complaints.push(error.message));
  page.on('request', (request) => request.url() === url || complaints.push(request.url()));
  await page.goto(url);
  await page.waitForSelector('canvas');
  return { page, complaints };
}

/** Moves the pointer to a share of a chart's width. */
export async function pointAt(chart, share) {
  const { x, y, width, height } = await chart.locator('.u-over').evaluate((over) => {
    over.scrollIntoView({ block: 'nearest' });
    return over.getBoundingClientRect().toJSON();
  });
  await chart.page().mouse.move(x + share * width, y + height / 2);
}

export async function tipAt(chart, share) {
  await pointAt(chart, share);
  return (await chart.locator('.tip').innerText()).replace(/\s+/g, ' ').trim();
}

export async function dragAcross(chart, from, to) {
  await pointAt(chart, from);
  await chart.page().mouse.down();
  await pointAt(chart, to);
  await chart.page().mouse.up();
}
