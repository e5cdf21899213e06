/** In place of the socket, the daemon's process takes requests through its `server`. */
import { machine } from '../machine.js';

export class Server {
  isSilent = false;
  /** For each request that has no answer yet, the call that tells its client of a broken connection. */
  clients = new Set();

  constructor(_home, _log, handle) {
    this.handle = handle;
  }

  get hasClients() {
    return this.clients.size > 0;
  }

  async listen() {
    machine.enter();
    machine.caller.server = this;
  }

  stopAnswering() {
    this.isSilent = true;
  }

  async close() {}
}
