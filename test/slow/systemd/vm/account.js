/** One account of the guest, and the run of guest/stage.py in its folder. */
export class Account {
  constructor(machine, name) {
    this.machine = machine;
    this.name = name;
    this.folder = `/srv/tritium/${name}`;
  }

  login(script) {
    return this.machine.login(this.name, script);
  }

  /** As docs/systemd.md says to, where there is no polkit. */
  async installUserUnit({ linger = true } = {}) {
    if (linger) await this.machine.root(`loginctl enable-linger ${this.name}`);
    await this.login(`tritium units --folder ${this.folder} --output ~/.config/systemd/user
      systemctl --user daemon-reload && systemctl --user enable --now tritiumd`);
  }

  installTemplate() {
    return this.machine.root(`tritium units --system --folder /srv/tritium --output /etc/systemd/system
      systemctl daemon-reload && systemctl enable --now tritiumd@${this.name}`);
  }

  /** The stage has no retries, so a run that goes on has used none. */
  writePlan({ saveSeconds }) {
    const train = {
      run: `python3 /opt/guest/stage.py ${saveSeconds}`,
      outputs: ['model'],
      keep: ['checkpoint'],
    };
    const plan = { budget: { wall: '8h', grace: '10m' }, stages: { train } };
    return this.machine.write(`${this.folder}/plan.yaml`, JSON.stringify(plan));
  }

  /** Waits until the stage has noted this so many times. */
  noted(what, times = 1) {
    return this.machine.until(`[ "$(cat ${this.folder}/trace | grep -ac '^${what} ')" -ge ${times} ]`);
  }

  /** Waits until the stage shows a new sign of life. */
  async stillAlive() {
    const lines = (await this.trace()).filter(({ what }) => what === 'alive');
    await this.noted('alive', lines.length + 1);
  }

  async trace() {
    const lines = (await this.machine.root(`cat ${this.folder}/trace`))
      .split('\n')
      .map((line) => line.split(' '));
    return lines.map(([what, pid, mono, wall]) => ({ what, pid, mono: Number(mono), wall: Number(wall) }));
  }

  /** All that has happened to the stage, in order. */
  async story() {
    return (await this.trace()).map(({ what }) => what).filter((what) => what !== 'alive');
  }

  /** For how many seconds the stage lived in all, by its own account. */
  async livedSeconds() {
    const trace = await this.trace();
    const gaps = trace.map(({ what, mono }, at) =>
      /started|resumed/.test(what) ? 0 : mono - trace[at - 1].mono,
    );
    return gaps.reduce((sum, gap) => sum + gap);
  }

  /** Runs a command that only reads, without a login. */
  tritium(args) {
    return this.machine.root(`cd ${this.folder}; runuser -u ${this.name} -- tritium ${args}`);
  }

  async events() {
    return (await this.tritium('log . --json')).split('\n').map((line) => JSON.parse(line));
  }

  /** What the user's daemons wrote to the journal in this boot. */
  journal() {
    return this.machine.root(
      `journalctl --boot --output cat --identifier tritiumd _UID=$(id -u ${this.name})`,
    );
  }

  /** Waits for such a line there. */
  logged(pattern) {
    const follow = `journalctl --boot --follow --lines all --identifier tritiumd _UID=$(id -u ${this.name})`;
    return this.machine.root(`grep -q '${pattern}' < <(exec ${follow}); kill $! || true`);
  }
}
