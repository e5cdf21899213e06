import { Argument, type Command } from 'commander';
import { printResult, type JsonFlag } from '../shared/io.js';

// The scripts only call `tritium complete`, so they stay correct after an upgrade.
const BASH = `# tritium's completions for bash
_tritium() {
  local typed=() word kind candidate current=$2
  for word in "\${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    word=\${word//[\\\\\\'\\"]/}
    [[ $word == = ]] || typed+=("$word")
  done
  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\\t' read -r candidate _; do
      [[ \${COMP_WORDS[COMP_CWORD]} == [\\'\\"]* && $candidate != *[\\$\\\`\\'\\"\\\\!]* ]] || printf -v candidate %q "$candidate"
      COMPREPLY+=("$candidate")
    done
  } < <(tritium complete -- "\${typed[@]}" "\${current//\\\\/}" 2>/dev/null)
  case $kind in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
  esac
}
complete -F _tritium tritium
`;

const ZSH = `#compdef tritium
_tritium() {
  local -a answer described
  local line
  answer=("\${(@f)$(tritium complete -- "\${(@Q)words[2,CURRENT-1]}" "\${(Q)PREFIX}" 2>/dev/null)}")
  compset -P 1 '--*='
  case $answer[1] in
    files) _files ;;
    folders) _files -/ ;;
    *)
      for line in "\${(@)answer[2,-1]}"; do
        described+=("\${\${\${line//\\\\/\\\\\\\\}//:/\\\\:}/$'\\t'/:}")
      done
      _describe tritium described
      ;;
  esac
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _tritium "$@"; else compdef _tritium tritium; fi
`;

const FISH = `# tritium's completions for fish
function __tritium_complete
    set -l current (commandline -ct)
    set -l flag (string match -r -- '^--[^=]+=' $current; or echo)
    set -l value (string replace -r -- '^--[^=]+=' '' $current)
    set -l unquoted (string unescape -- $current)
    set -l answer (tritium complete -- (commandline -opc)[2..-1] "$unquoted" 2>/dev/null)
    set -l candidates $answer[2..-1]
    switch "$answer[1]"
        case files
            set candidates (__fish_complete_path "$value" '')
        case folders
            set candidates (__fish_complete_directories "$value" '')
    end
    for candidate in $candidates
        printf '%s\\n' "$flag$candidate"
    end
end
complete -c tritium -f -a '(__tritium_complete)'
`;

const SCRIPTS = { bash: BASH, zsh: ZSH, fish: FISH };

function completion(shell: keyof typeof SCRIPTS, flags: JsonFlag): void {
  printResult(flags, { shell, script: SCRIPTS[shell] }, () => SCRIPTS[shell].trimEnd());
}

export const examples = [
  'completion bash > ~/.local/share/bash-completion/completions/tritium',
  'completion zsh > ~/.zfunc/_tritium  # a folder in $fpath',
  'completion fish > ~/.config/fish/completions/tritium.fish',
];

export function define(command: Command): void {
  command
    .addArgument(new Argument('<shell>', 'your shell').choices(['bash', 'zsh', 'fish']))
    .action(completion);
}
