/** The examples in each verb's help, as the words after `tritium`. A test gives each to the real parser. */
export const EXAMPLES: Readonly<Record<string, readonly string[]>> = {
  init: ['init', 'init my-project'],
  check: ['check plan.yaml'],
  run: [
    'run plan.yaml  # Ctrl-C pauses; repeat it to resume',
    'run plan.yaml --detach',
    'run plan.yaml --fresh  # a new run, with a new budget',
  ],
  pause: ['pause tune', 'pause .  # the run in this folder'],
  cancel: ['cancel tune'],
  amend: [
    'amend tune --dry-run  # what would it cost?',
    "amend tune --reason 'mend the tokeniser'  # then run it again",
    "amend tune --keep train --reason 'a typo after the last step'",
  ],
  discard: ['discard tune  # then put the input back, and run it again'],
  carry: ['carry tune --output tune.carry'],

  status: [
    'status  # every run',
    'status tune --watch',
    'status tune --all  # every stage, however many',
    'status tune --at 120  # as it stood; `tritium log` numbers the events',
  ],
  logs: ['logs tune', "logs tune 'train[64]'"],
  log: ['log tune', 'log --json  # one event a line'],
  report: ['report tune --output tune.html', 'report tune tune-2 --output both.html  # side by side'],
  metrics: ['metrics tune > metrics.csv', 'metrics tune train --all  # with the steps that were redone'],

  verify: [
    'verify  # the ledger, and the files of every run',
    'verify --run tune',
    'verify tune.bundle --key ledger.key --anchor monday.head',
  ],
  audit: ['audit key > ledger.key', 'audit export tune --output tune.bundle --evidence'],
  'audit key': ['audit key > ledger.key'],
  'audit rotate': ["audit rotate --reason 'the old key was in a shared backup'"],
  'audit anchor': ['audit anchor > monday.head'],
  'audit prove': ['audit prove 120', 'audit prove --anchor monday.head'],
  'audit attest': ['audit attest tune --output tune.intoto.jsonl'],
  'audit export': [
    'audit export tune --output tune.bundle --evidence',
    'audit export --all --output all.bundle',
  ],
  'audit unpack': ['audit unpack tune.bundle --key ledger.key --output tune/'],
  'audit why': ['audit why whale/model.gguf'],
  'audit replay': ['audit replay whale --from 0  # a whole campaign', 'audit replay tune --stage prepare'],
  'audit merge': ['audit merge base/ merged/ adapter/'],
  'audit looks': ['audit looks data/test.jsonl'],

  distill: [
    'distill HuggingFaceTB/SmolLM2-135M --text book.txt --output whale',
    'distill model/ --text corpus.jsonl --bits 3 --steps 500 --budget 2h',
  ],
  generate: [
    "generate whale/model.gguf --prompt 'Call me Ishmael.'",
    "generate whale/model.gguf --prompt 'The sea' --top-p 0.9 --seed 1",
  ],
  campaign: ['campaign run --config campaign.json'],
  'campaign teacher-cache': [
    'campaign teacher-cache --model-dir model --corpus train.txt \\\n--seq-len 512 --sparse --output teacher.ttpr',
  ],
  'campaign run': ['campaign run --config campaign.json', 'campaign run --config campaign.json --rewind 96'],
  'campaign report': ['campaign report --config campaign.json'],
  'campaign score': [
    'campaign score whale/model.gguf --corpus held-out.txt --seq-len 512',
    'campaign score model/ --corpus held-out.txt --seq-len 512 --naive 2',
  ],
  'campaign export': [
    'campaign export whale/model.gguf --format gguf --output whale.gguf',
    'campaign export --config campaign.json --format hf --output whale-hf',
  ],
  experiment: ['experiment run --plan exp/experiment-plan.json'],
  'experiment prepare': [
    'experiment prepare --baseline base --math-dev gsm8k-dev.jsonl \\\n--mgsm mgsm_de.tsv --output exp',
  ],
  'experiment run': [
    'experiment run --plan exp/experiment-plan.json',
    'experiment run --plan exp/experiment-plan.json --resume',
  ],

  setup: ['setup  # for experiments', 'setup --engine  # for campaigns on GPUs'],
  doctor: ['doctor'],
  completion: [
    'completion bash > ~/.local/share/bash-completion/completions/tritium',
    'completion zsh > ~/.zfunc/_tritium  # a folder in $fpath',
    'completion fish > ~/.config/fish/completions/tritium.fish',
  ],
  schema: ['schema campaign > campaign.schema.json', 'schema plan --path'],
  units: [
    'units --folder ~/runs --output ~/.config/systemd/user',
    'units --system --folder /srv/tritium --output /etc/systemd/system',
  ],

  gc: ['gc  # shows, and deletes nothing', 'gc --delete', 'gc tune --delete --keep-checkpoints 0'],
  hook: ['hook', 'hook --test  # after editing settings.yaml in the home'],
  backup: ['backup --output /mnt/backups/tritium-monday'],
  recover: ["recover --reason 'the disk failed'", "recover ~/runs/tune --reason 'the home was deleted'"],
};
