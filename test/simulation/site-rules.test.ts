import { expect, test } from "vitest";
import { accessSettingsOf } from "../../src/access/settings.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { simulate } from "../support/simulation.ts";

const transform = (text) => `JOB_TRANSFORM_NAMES = T\nJOB_TRANSFORM_T @=end\n${text}\n@end\n`;
const SMALL = `
  SUBMIT_REQUIREMENT_NAMES = Small Named
  SUBMIT_REQUIREMENT_Small = TARGET.RequestCpus <= 4
  SUBMIT_REQUIREMENT_Small_REASON = strcat(Owner, " asks for ", RequestCpus, " cores at ", MY.Name)
  SUBMIT_REQUIREMENT_Named = JobBatchName =!= undefined
  SUBMIT_REQUIREMENT_Named_IS_WARNING = true
`;

test("each job is transformed by its own attributes, and keeps only what differs from the template", async () => {
  const pool = await simulate(
    {},
    transform('REQUIREMENTS RequestCpus < 8\nSET Tier "small"\nDELETE Wish\nEVALSET Twice 2 * RequestCpus'),
  );
  const id = await pool.queue([{}, { Tier: "mine", Wish: 2 }, { RequestCpus: 2 }, { RequestCpus: 8 }], { Wish: 1 });
  pool.crash("manager");
  pool.start("manager");
  expect(await pool.jobValues("Tier")).toEqual(["small", "small", "small", undefined]);
  expect(await pool.jobValues("Wish")).toEqual([undefined, undefined, undefined, 1]);
  expect(await pool.jobValues("Twice")).toEqual([2, 2, 4, undefined]);
  const own = pool.manager.context.queue
    .cluster(id)
    .jobs.map(({ ad }) => ["Tier", "Wish", "Twice"].filter((name) => ad.hasOwn(name)));
  expect(own).toEqual([[], [], ["Twice"], ["Tier", "Wish", "Twice"]]);
});

test("a transform can hold a job, but can neither finish it nor change whose it is", async () => {
  const pool = await simulate(
    {},
    transform('name = Owner\nSET $(name) "root"\nDELETE /^User$/\nEVALSET JobStatus Wanted'),
  );
  await pool.queue([{ Wanted: 5 }, { Wanted: 4 }]);
  expect(await pool.jobValues("JobStatus", 'Owner == "ann" && User == "ann@pool.test"')).toEqual([5, 1]);
});

test("a transform that fails on a job refuses the submission, with its line", async () => {
  const pool = await simulate({}, transform("SET A 1\nSET B $(MY.Absent) * 2"));
  await expect(pool.queue(1)).rejects.toThrow(/required job transform to job 1.0: JOB_TRANSFORM_T:2: /);
});

test("one job that fails a requirement, after the transforms, keeps its whole submission out", async () => {
  const pool = await simulate({}, SMALL + transform("REQUIREMENTS RequestCpus == 5\nSET RequestCpus 4"));
  await expect(pool.queue([{}, { RequestCpus: 9 }])).rejects.toThrow(/ann asks for 9 cores at access.* \(job 1.1\)/);
  await pool.advance(1);
  expect(pool.store.sizeOf("jobs")).toBe(0);
  await pool.queue([{ RequestCpus: 5 }]);
  expect(await pool.jobValues("RequestCpus")).toEqual([4]);
});

test("staged jobs are screened once, with one warning, when a submission is sent twice at once", async () => {
  const pool = await simulate({}, SMALL + transform("EVALSET N N + 1"));
  const { cluster: id } = await pool.call({ kind: "reserveCluster" });
  await pool.call({ kind: "stageJobs", cluster: id, firstProc: 0, jobs: [{ N: 1 }, { N: 2 }] });
  const request = { kind: "submit", clusters: [{ id, template: { RequestCpus: 1 }, stagedCount: 2, jobs: [] }] };
  const answers = await pool.outcomeOf(Promise.all([pool.ask("ann", request), pool.ask("ann", request)]));
  expect(answers.flatMap(({ warnings }) => warnings)).toEqual([expect.stringContaining("Named not met")]);
  expect(await pool.jobValues("N")).toEqual([2, 3]);
});

test("only a queue super user can edit a job past a requirement", async () => {
  const pool = await simulate({}, `${SMALL}QUEUE_SUPER_USERS = admin`);
  await pool.queue(1);
  const edit = (RequestCpus, user) => pool.call({ kind: "editJobs", selection: {}, set: { RequestCpus } }, user);
  await expect(edit(9, "ann")).rejects.toThrow("asks for 9 cores");
  await edit(3, "ann");
  await edit(9, "admin");
  expect(await pool.jobValues("RequestCpus")).toEqual([9]);
});

test.each([
  [transform('SET Owner "bob"'), "a transform cannot change Owner"],
  ["SUBMIT_REQUIREMENT_NAMES = A\nSUBMIT_REQUIREMENT_A = 1 +", "SUBMIT_REQUIREMENT_A"],
])("an access point does not take %j", (config, message) => {
  expect(() => accessSettingsOf(configFromText(config))).toThrow(message);
});
