// Writes logs in HTCondor's forms. Attributes are given as ClassAd text.

export const newAd = (key, attributes) =>
  `101 ${key} Job Machine\n${Object.entries(attributes)
    .map(([name, text]) => `103 ${key} ${name} ${String(text)}\n`)
    .join("")}`;

export const transaction = (...records) => `105 \n${records.join("")}106 \n`;

const identity = (schedd, cluster, proc) => ({
  ProcId: proc,
  GlobalJobId: `"${schedd}#${cluster}.${proc}#1700000000"`,
});

const COMMON = {
  Owner: '"root"',
  Cmd: '"/bin/true"',
  Iwd: '"/"',
  JobUniverse: 5,
  QDate: 1700000000,
  Requirements: "true",
  RequestCpus: 1,
  RequestMemory: 64,
  RequestDisk: 1024,
};

/** `jobs` has each job's own attributes by its `ProcId`. By default a job is held. */
export function submission(cluster, template, jobs, schedd = "old") {
  return transaction(
    `103 0.0 NextClusterNum ${cluster + 1}\n`,
    newAd(`0${cluster}.-1`, { ...COMMON, ClusterId: cluster, ...template }),
    ...Object.entries(jobs).map(([proc, job]) =>
      newAd(`${cluster}.${proc}`, { ...identity(schedd, cluster, proc), JobStatus: 5, ...job }),
    ),
  );
}

export function pastJob(cluster, proc, attributes = {}, schedd = "old") {
  const ad = {
    ...COMMON,
    ClusterId: cluster,
    ...identity(schedd, cluster, proc),
    JobStatus: 4,
    CompletionDate: 1700000100,
    ...attributes,
  };
  const lines = Object.entries(ad).map(([name, text]) => `${name} = ${text}\n`);
  return `${lines.join("")}*** Offset = 0 ClusterId = ${cluster} ProcId = ${proc} Owner = ${ad.Owner} CompletionDate = 1700000100\n`;
}
