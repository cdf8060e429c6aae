// The interpreter of the launchers that `kuntur link` writes. A `#!` line can name only one Node.js, which an upgrade may
// remove, and a shell in its place would alter the environment that `getenv` copies.
#include "launcher.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

// The words are this program, "node", the launcher and its arguments. The launcher's second line is
// "// FLAG PATH", with a flag for Node.js and the Node.js to try before the one on the PATH.
int start_node(char **words) {
  char flag[128], node[PATH_MAX];
  FILE *launcher = fopen(words[2], "re");
  if (!launcher || fscanf(launcher, "%*[^\n] // %127s %4095[^\n]", flag, node) != 2) {
    fprintf(stderr, "ERROR: cannot read the launcher %s. To fix: run kuntur link again\n", words[2]);
    return 126;
  }
  words[0] = node;
  words[1] = flag;
  execv(node, words);
  words[0] = "node";
  execvp("node", words);
  fprintf(stderr, "ERROR: %s is gone, and there is no node on the PATH. To fix: add Node.js to the PATH\n", node);
  return 127;
}
