export const SCORE = '{"score": 1}';

/** One account of the guest, and the run of guest/stage.py in its folder. */
export class Account {
  constructor(machine, name) {
    this.machine = machine;
    this.name = name;
    this.folder = `/srv/tritium/${name}`;
    this.home = `~${name}/.local/state/tritium`;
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
    return this.machine
      .root(`tritium units --system --folder /srv/tritium --output /etc/systemd/system --force
      systemctl daemon-reload && systemctl enable --now tritiumd@${this.name}`);
  }

  /** The stage has no retries, so a run that goes on has used none. */
  writePlan({ saveSeconds }) {
    const train = {
      run: ['python3', 'src/stage.py', String(saveSeconds)],
      outputs: ['model.json'],
      keep: ['checkpoint'],
    };
    const choose = { select: { among: ['train'], highest: 'score' }, outputs: ['choice.json'] };
    const plan = {
      budget: { wall: '8h', grace: '10m' },
      inputs: ['src'],
      holdout: ['test.txt'],
      stages: { train, choose },
    };
    return this.machine.root(`mkdir -p ${this.folder}/src; cd ${this.folder}
      echo '${JSON.stringify(plan)}' > plan.yaml; echo answers > test.txt; echo '${SCORE}' > src/score
      cp /opt/guest/{stage,reach}.py src; chown -R ${this.name}: .`);
  }

  /** Saves both sources by rename. The stage would now fail. */
  editSources() {
    return this.machine.root(`cd ${this.folder}/src; sed -i '1i raise SystemExit(1)' stage.py score`);
  }

  /** Lets the stage finish, which first tries to reach the key and the rest. */
  release() {
    return this.machine.root(`cd ${this.folder}; ls ${this.home}/keys/*.key > key; touch go`);
  }

  read(name) {
    return this.machine.root(`cat ${this.folder}/${name}`);
  }

  /** What the stage's attempts reach when its user makes them outside any launch. */
  async reachedOutside() {
    const command = `python3 /opt/guest/reach.py .tritium/*/1 $(< ${this.home}/tritiumd.pid)`;
    return JSON.parse(await this.machine.root(`cd ${this.folder}; runuser -u ${this.name} -- ${command}`));
  }

  /** How many processes that the stage left behind are alive. */
  async leftovers() {
    return Number(await this.machine.root(`pgrep --count --uid ${this.name} --exact tail || true`));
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
