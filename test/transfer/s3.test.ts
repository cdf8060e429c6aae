import { expect, test } from "vitest";
import { Plan } from "../../src/transfer/plan.ts";
import { presigned, signUrls } from "../../src/transfer/urls/s3.ts";

/** The example in Amazon's description of signatures in query strings. */
const KEYS = { keyId: "AKIAIOSFODNN7EXAMPLE", secret: "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY" };

test("the signature is Amazon's", () => {
  expect(presigned("s3://examplebucket/test.txt", "GET", KEYS, Date.UTC(2013, 4, 24))).toMatch(
    /^https:..examplebucket.s3.amazonaws.com.test.txt\?.*=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404$/,
  );
});

test.each([
  ["s3://b/k", "eu-west-1", "b.s3.eu-west-1.amazonaws.com/k", "eu-west-1"],
  ["s3://Old_b/k", undefined, "s3.amazonaws.com/Old_b/k", "us-east-1"],
  ["s3://b.s3.ap-south-1.amazonaws.com/k", "eu-west-1", "b.s3.ap-south-1.amazonaws.com/k", "ap-south-1"],
  ["s3://store.test:9000/b/(é)", undefined, "store.test:9000/b/%28%C3%A9%29", "us-east-1"],
  ["gs://b/k", undefined, "storage.googleapis.com/b/k", "us-east-1"],
])("%s in %s is at %s", (url, region, place, scope) => {
  const [address, query] = presigned(url, "GET", { ...KEYS, region }, 0).split("?");
  expect([address, query]).toEqual([`https://${place}`, expect.stringContaining(`%2F${scope}%2F`)]);
});

test.each([
  ["download", "s3://b/other"],
  ["upload", "s3://b/in"],
  ["upload", "s3://b/outside"],
  ["delete", "s3://b/out/r"],
] as const)("a machine gets no signature to %s %s", (action, url) => {
  const urls = { TransferInput: "s3://b/in", OutputDestination: "s3://b/out" };
  const plan = new Plan({ run: "", job: { Iwd: "/", EC2AccessKeyId: "a", EC2SecretAccessKey: "b", ...urls } });
  expect(() => signUrls(plan, action, [url])).toThrow("is not among the job's URLs");
});
