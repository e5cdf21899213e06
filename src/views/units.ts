/** The systemd units. */
import { TritiumError } from '../events/errors.js';

export interface UnitSettings {
  /** The words that start tritiumd. */
  readonly command: readonly string[];
  readonly folders: readonly string[];
  /** The ledger's home. The system template may use `%i` in it for its user's name. */
  readonly home: string;
  readonly anchors?: string;
}

const LONGEST_SOCKET_PATH = 107;

/** systemd expands `%` everywhere, and splits words as a shell does. */
function word(text: string, keepSpecifiers = false): string {
  if (/\p{Cc}/u.test(text))
    throw new TritiumError('input', `a unit cannot name ${JSON.stringify(text)}; rename it`);
  const escaped = keepSpecifiers ? text : text.replaceAll('%', '%%');
  return /^[\w%@+=:,./-]+$/.test(escaped) ? escaped : `"${escaped.replace(/["\\]/g, '\\$&')}"`;
}

function serviceCore({ command, folders, home, anchors }: UnitSettings): string {
  const start = [...command, ...folders.flatMap((folder) => ['--folder', folder])];
  return `Type=notify
ExecStart=${start.map((text) => word(text).replaceAll('$', '$$$$')).join(' ')}
Environment=${[`TRITIUM_HOME=${home}`, ...(anchors === undefined ? [] : [`TRITIUM_ANCHORS=${anchors}`])].map((text) => word(text, true)).join(' ')}
SyslogIdentifier=tritiumd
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
  if (Buffer.byteLength(`${home}/tritiumd.sock`) > LONGEST_SOCKET_PATH) {
    throw new TritiumError(
      'input',
      `systemd cannot listen in ${home}, since a socket's path has at most ${LONGEST_SOCKET_PATH} bytes; choose a shorter home`,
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
Requires=tritiumd.socket
After=tritiumd.socket

[Service]
${serviceCore(settings)}

# A user's manager cannot protect paths or devices. The system template does.
NoNewPrivileges=yes
LockPersonality=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native

[Install]
WantedBy=default.target
Also=tritiumd.socket
`;
  return { 'tritiumd.service': service, 'tritiumd.socket': socketUnit(settings, '') };
}

export function systemUnits(settings: UnitSettings & { readonly cache: string }): Record<string, string> {
  const { home, anchors, cache, folders } = settings;
  const writable = [home, ...(anchors === undefined ? [] : [anchors]), `-${cache}`].map((path) =>
    word(path, true),
  );
  const service = `[Unit]
Description=tritium training daemon for %i
Requires=tritiumd@%i.socket
After=tritiumd@%i.socket local-fs.target remote-fs.target

[Service]
User=%i
${serviceCore(settings)}

# No PrivateTmp: systemd would delete it at a restart, under the stages that live on.
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths=${[...writable, '/tmp', '/var/tmp', ...folders.map((folder) => word(folder))].join(' ')}

# No PrivateDevices, for GPUs. Their driver must be loaded before this unit starts.
DevicePolicy=closed
DeviceAllow=char-nvidia* rw
DeviceAllow=char-drm rw
DeviceAllow=/dev/kfd rw

# No MemoryDenyWriteExecute: V8 and GPU compilers write their own code.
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
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
Also=tritiumd@%i.socket
`;
  // A socket would create the home as root, so its user creates it first.
  const owner = `SocketUser=%i\nUser=%i\nExecStartPre=mkdir -p -m 0700 ${word(home, true)}\n`;
  return { 'tritiumd@.service': service, 'tritiumd@.socket': socketUnit(settings, owner) };
}
