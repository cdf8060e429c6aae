/** Imports point down this list. Folders that share a line do not import each other. */
const LAYERS = [
  ["main"],
  ["cli", "cedar", "api", "web", "sdk"],
  ["simulation"],
  ["dagman", "pilots"],
  ["manager", "access", "agent", "supervisor", "client"],
  ["transfer", "net", "store"],
  ["os"],
  ["protocol"],
  ["core"],
  ["languages"],
  ["base"],
];

const folders = (names) => `^src/(${names.join("|")})/`;

const direction = LAYERS.flatMap((layer, index) =>
  layer.map((name) => ({
    name,
    barred: [...LAYERS.slice(0, index).flat(), ...layer.filter((other) => other !== name)],
  })),
)
  .filter(({ barred }) => barred.length > 0)
  .map(({ name, barred }) => ({
    name: `${name}-imports-only-from-below`,
    severity: "error",
    from: { path: folders([name]) },
    to: { path: folders(barred) },
  }));

const WITHOUT_IO = ["simulation", "manager", "access", "agent", "supervisor", "core", "languages", "base"];

module.exports = {
  forbidden: [
    ...direction,
    {
      name: "no-cycles",
      severity: "error",
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ["type-only"] } },
    },
    {
      name: "the-console-imports-only-types",
      severity: "error",
      from: { path: folders(["web"]) },
      to: { path: "^src/(?!web/|base/server-sent-events\\.ts$)", dependencyTypesNot: ["type-only"] },
    },
    { name: "no-unresolved", severity: "error", from: {}, to: { couldNotResolve: true } },
    {
      name: "io-is-passed-in",
      severity: "error",
      from: { path: `${folders(WITHOUT_IO)}|^src/dagman/workflow/`, pathNot: "^src/agent/(run|linux)/" },
      to: {
        path: "^(fs|net|child_process|http|https|tls)(/|$)|^src/(os|net|transfer|store|agent/run|agent/linux)/",
        // These describe a store, and touch none.
        pathNot: "^src/store/(store|identity|loss)\\.ts$",
        dependencyTypesNot: ["type-only"],
      },
    },
  ],
  options: {
    doNotFollow: { path: "node_modules" },
    enhancedResolveOptions: { exportsFields: ["exports"], conditionNames: ["import", "require", "node", "default"] },
    tsPreCompilationDeps: true,
    tsConfig: { fileName: "tsconfig.json" },
  },
};
