// Each script hands the words up to the cursor to `kuntur completion --suggest`, so it knows the options of whichever
// Kuntur is installed. The answer's first line is `files`, `folders` or `words`, and each further one a word, a tab and its
// meaning. No shell evaluates any of it.

const SUGGEST = "kuntur completion --suggest --";

function bash(programs: readonly string[]): string {
  return `_kuntur() {
  local kind word
  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\\t' read -r word _; do COMPREPLY+=("$word"); done
  } < <(${SUGGEST} "\${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null </dev/null)
  case $kind in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
  esac
}
complete -F _kuntur ${programs.join(" ")}
`;
}

function zsh(programs: readonly string[]): string {
  return `#compdef ${programs.join(" ")}
_kuntur() {
  local -a lines described
  lines=("\${(@f)$(${SUGGEST} "\${(@Q)words[1,CURRENT-1]}" "\${(Q)PREFIX}" 2>/dev/null </dev/null)}")
  described=("\${(@)\${(@)lines[2,-1]//:/\\\\:}/$'\\t'/:}")
  (( $#described )) && _describe kuntur described && return
  compset -P '-*='
  case $lines[1] in
    files) _files ;;
    folders) _files -/ ;;
    *) return 1 ;;
  esac
}
if [[ $funcstack[1] == _kuntur ]]; then _kuntur "$@"; else compdef _kuntur ${programs.join(" ")}; fi
`;
}

function fish(programs: readonly string[]): string {
  return `function __kuntur_complete
    set -l word (commandline -ct)
    set -l lines (${SUGGEST} (commandline -opc) "$word" 2>/dev/null </dev/null)
    string join \\n -- $lines[2..]
    switch "$lines[1]"
        case files
            complete -C "__kuntur_no_such_command $word"
        case folders
            complete -C "__kuntur_no_such_command $word" | string match -e -r '/$'
    end
end
for program in ${programs.join(" ")}
    complete -c $program -e
    complete -c $program -f -a '(__kuntur_complete)'
end
`;
}

export const SCRIPTS: ReadonlyMap<string, (programs: readonly string[]) => string> = new Map(
  Object.entries({ bash, zsh, fish }),
);
