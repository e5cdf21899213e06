/** The systemd units. */
import { TritiumError } from '../errors.js';

export interface UnitSettings {
  /** The command that starts tritiumd. */
  readonly command: readonly string[];
  readonly folders: readonly string[];
  /** The ledger's home. The system template may use `%i` in it for its user's name. */
  readonly home: string;
  readonly anchors?: string;
}

interface SystemSettings extends UnitSettings {
  /** The user's home folder, with `%i` for the name. */
  readonly userHome: string;
}

const MAX_SOCKET_PATH_BYTES = 107;

/** Quotes a value for a unit file. systemd expands `%` everywhere, and splits words as a shell does. */
function quote(text: string, keepSpecifiers = false): string {
  if (/\p{Cc}/u.test(text))
    throw new TritiumError('input', `a unit cannot name ${JSON.stringify(text)}; rename it`);
  const escaped = keepSpecifiers ? text : text.replaceAll('%', '%%');
  return /^[\w%@+=:,./-]+$/.test(escaped) ? escaped : `"${escaped.replace(/["\\]/g, '\\$&')}"`;
}

function commandLine(words: readonly string[]): string {
  return words.map((text) => quote(text).replaceAll('$', '$$$$')).join(' ');
}

function environment({ home, anchors }: UnitSettings): string {
  const variables = [`TRITIUM_HOME=${home}`];
  if (anchors !== undefined) variables.push(`TRITIUM_ANCHORS=${anchors}`);
  return `Environment=${variables.map((text) => quote(text, true)).join(' ')}
SyslogIdentifier=tritiumd`;
}

/** The unit that stops the stages. A restart of the daemon leaves it alone; a shutdown stops it after the daemon. */
function stagesCore(settings: UnitSettings): string {
  return `Type=oneshot
RemainAfterExit=yes
ExecStop=${commandLine([...settings.command, '--stop-stages'])}
${environment(settings)}
# Each guard holds its stage to the plan's grace.
TimeoutStopSec=infinity`;
}

function serviceCore(settings: UnitSettings): string {
  const { command, folders } = settings;
  return `Type=notify
ExecStart=${commandLine([...command, ...folders.flatMap((folder) => ['--folder', folder])])}
${environment(settings)}
WatchdogSec=120
TimeoutStartSec=300
Restart=always
RestartSec=2
# A ledger that disagrees with its anchor needs a person, not a restart.
RestartPreventExitStatus=2 3
# Stages run under guards of their own, and the next daemon adopts them.
KillMode=process
OOMPolicy=continue`;
}

function socketUnit({ home }: UnitSettings, owner: string): string {
  if (Buffer.byteLength(`${home}/tritiumd.sock`) > MAX_SOCKET_PATH_BYTES) {
    throw new TritiumError(
      'input',
      `systemd cannot listen in ${home}, since a socket's path has at most ${MAX_SOCKET_PATH_BYTES} bytes; choose a shorter home`,
    );
  }
  return `[Unit]
Description=Socket of the tritium daemon

[Socket]
ListenStream=${home}/tritiumd.sock
${owner}SocketMode=0600
DirectoryMode=0700

[Install]
WantedBy=sockets.target
`;
}

export function userUnits(settings: UnitSettings): Record<string, string> {
  const service = `[Unit]
Description=tritium training daemon
Requires=tritiumd.socket tritium-stages.service
After=tritiumd.socket tritium-stages.service

# No sandbox: in a user's unit any filter implies NoNewPrivileges, and CUDA loads its driver by a setuid program.
[Service]
${serviceCore(settings)}

[Install]
WantedBy=default.target
Also=tritiumd.socket
`;
  const stages = `[Unit]
Description=Stages of the tritium daemon

[Service]
${stagesCore(settings)}
`;
  return {
    'tritiumd.service': service,
    'tritiumd.socket': socketUnit(settings, ''),
    'tritium-stages.service': stages,
  };
}

function cacheFolders({ userHome }: SystemSettings): string[] {
  return ['.cache', '.triton'].map((name) => `${userHome}/${name}`);
}

/** The system unit for the stages, which also prepares what the daemon's sandbox needs at its start. */
function systemStagesUnit(settings: SystemSettings): string {
  const mounts = [quote(settings.home, true), ...settings.folders.map((folder) => quote(folder))];
  const caches = cacheFolders(settings).map((path) => quote(path, true));
  return `[Unit]
Description=Stages of the tritium daemon for %i
# At a shutdown these stay until the stages have saved.
After=local-fs.target remote-fs.target network.target systemd-user-sessions.service
RequiresMountsFor=${mounts.join(' ')}

[Service]
User=%i
${stagesCore(settings)}
# The sandbox can make a folder writable only if it exists.
ExecStart=-mkdir -p -m 0700 ${caches.join(' ')}
# Without linger, logind deletes the stages' shared memory at their user's last logout (RemoveIPC).
ExecStart=-+loginctl enable-linger %i
# NVIDIA's driver is loaded on first use, which the sandbox forbids.
ExecStart=-+sh -c 'if command -v nvidia-smi >/dev/null; then nvidia-smi -L; nvidia-modprobe -u -c 0; fi'
`;
}

export function systemUnits(settings: SystemSettings): Record<string, string> {
  const { home, anchors, folders } = settings;
  const caches = cacheFolders(settings).map((path) => `-${path}`);
  const writable = [home, ...(anchors === undefined ? [] : [anchors]), ...caches].map((path) =>
    quote(path, true),
  );
  const service = `[Unit]
Description=tritium training daemon for %i
Requires=tritiumd@%i.socket tritium-stages@%i.service
After=tritiumd@%i.socket tritium-stages@%i.service

[Service]
User=%i
${serviceCore(settings)}

# No PrivateTmp: systemd would delete it at a restart, under the stages that live on.
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths=${[...writable, '/tmp', '/var/tmp', ...folders.map((folder) => quote(folder))].join(' ')}
# The user's service manager listens there, and would run a stage's commands outside this sandbox.
InaccessiblePaths=-/run/user

# No PrivateDevices, for GPUs and InfiniBand, which also needs locked memory.
DevicePolicy=closed
DeviceAllow=char-nvidia* rw
DeviceAllow=char-drm rw
DeviceAllow=/dev/kfd rw
DeviceAllow=char-infiniband_verbs rw
DeviceAllow=/dev/infiniband/rdma_cm rw
LimitMEMLOCK=infinity

# No MemoryDenyWriteExecute: V8 and GPU compilers write their own code.
# No RestrictSUIDSGID: it also refuses to copy a group's setgid folder.
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictRealtime=yes
LockPersonality=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
# For perf and py-spy, and for CUDA memory that processes share.
SystemCallFilter=perf_event_open ptrace pidfd_getfd
SystemCallErrorNumber=EPERM

# The guard isolates each stage in these namespaces, or else by Landlock. The kernel locks the mounts above in them.
RestrictNamespaces=user mnt
SystemCallFilter=mount chroot
SystemCallFilter=landlock_create_ruleset landlock_add_rule landlock_restrict_self seccomp

[Install]
WantedBy=multi-user.target
Also=tritiumd@%i.socket
`;
  // A socket would create the home as root, so its user creates it first.
  const owner = `SocketUser=%i\nUser=%i\nExecStartPre=mkdir -p -m 0700 ${quote(home, true)}\n`;
  return {
    'tritiumd@.service': service,
    'tritiumd@.socket': socketUnit(settings, owner),
    'tritium-stages@.service': systemStagesUnit(settings),
  };
}
