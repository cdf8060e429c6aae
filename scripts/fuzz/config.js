import { checkConfig } from "../../src/languages/config/check/index.ts";
import { readConfig } from "../../src/languages/config/index.ts";
import { dump } from "../../src/languages/config/listing.ts";

export const seeds = [
  "A = 1\nB = $(A) $(C:x) $(DOLLAR) $$(Memory)\nA = $(A) 2\nSTARTD.A = $(A) 3\nC = $(D_$(A))\n",
  'N = 2 * 3\nA = $INT(N,%04d) $REAL(N,%.2f) $CHOICE(1,a,b) $SUBSTR(N,-1) $EVAL(N) $STRING(N,%5s) $ENV(X:"y")\n',
  "P = /a/b.tar.gz\nA = $Fdnxq(P) $BASENAME(P,.gz) $DIRNAME(P) $RANDOM_CHOICE(a,b) $RANDOM_INTEGER(1,9,2)\n",
  "if defined A\nA = 1\nelif version >= 8.1\nA @=end\none \\\n# comment\ntwo\n@end\nelse\nerror : no\nendif\n",
  "include ifexist : absent\ninclude : other\ninclude command into cache : run\nwarning : $(A)\nLOCAL_CONFIG_DIR = d\n",
  "use ROLE : Execute, Submit\nuse FEATURE : StaticSlots(1, 2, cpus=1)\nuse POLICY : Want_Hold_If(A, 1, text)\n",
  "Low = false\nSTARTD_ATTRS = Low\nSETTABLE_ATTRS_CONFIG = L*\nNUM_CPUS = $(Low) + 1\nMACHINE_RESOURCE_X = 1\n" +
    "WithinResourceLimits = MY.Cpus - MY.Low >= TARGET.RequestCpus\nSTART = RequestMemory > 1 && RequestMemory < 9\n",
];

export const tokens = [
  ..."$( $$( $INT( $F( $CHOICE( $EVAL( $(A) $(B) %s %99d @=x @x \\\n STARTD. SLOT1_ && || MY. TARGET.".split(" "),
  ..."if |else\n|endif\n|include : root\n|use POLICY : |A = $(A)$(A)\n|B = $(A)$(A)\n|LOCAL_CONFIG_FILE = |START = "
    .split("|")
    .map((line) => `\n${line}`),
];

export function fuzz(text) {
  const files = new Map([
    ["root", text],
    ["other", "B = included\n"],
    ["d/10", "C = local\n"],
  ]);
  const host = {
    environment: { _CONDOR_E: "$(A)" },
    facts: { DETECTED_CPUS: () => 4 },
    fixedFacts: {},
    read: (path) => (files.has(path) ? Buffer.from(files.get(path)) : undefined),
    run: () => Buffer.from("D = output\n"),
    write: () => {},
    filesIn: (folder) => (folder === "d" ? ["10"] : []),
    userFolder: () => undefined,
    random: () => 0.5,
  };
  // The linter reads a file once for each subsystem, which would count as slow for a long one.
  if (text.length < 10_000) checkConfig(host, ["root"]);
  dump(readConfig(host, { files: ["root"], subsystem: "STARTD" }), ["^[A-P]$"], "expanded", true);
}
