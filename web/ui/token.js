/** Keeps the token in the browser's local storage, which only pages of this host and port can read. */
import { required } from './dom.js';

const STORED = 'token';

/** Whether the server sent an empty page, since the browser asked for it without the token. */
export function isLocked() {
  return required('main').dataset.view === 'locked';
}

/** Stores the token of the address, unless the server has refused it: an old link must not lock the other tabs. */
export function storeToken() {
  const token = new URLSearchParams(location.search).get('token');
  if (token !== null && !isLocked()) localStorage.setItem(STORED, token);
}

export function storedToken() {
  return localStorage.getItem(STORED) ?? '';
}

/**
 * @param {string | URL} url
 * @param {RequestInit} options
 */
export function fetchWithToken(url, options) {
  return fetch(url, { ...options, headers: { authorization: `Bearer ${storedToken()}` } });
}
