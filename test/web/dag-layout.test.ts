import { expect, test } from "vitest";
import { draw } from "../../src/web/dag/layout.ts";

test("a large DAG's parallel chains are drawn as one", () => {
  const chains = Array.from({ length: 1000 }, (_, chain) => 2 + 2 * chain);
  const edges = chains.flatMap((node) => [
    [0, node],
    [node, node + 1],
    [node + 1, 1],
  ]);
  const { boxes, arrows } = draw(2002, edges);
  expect(boxes.map(({ nodes }) => nodes.length)).toEqual([1, 1000, 1000, 1]);
  expect(arrows).toHaveLength(3);
});

test("a DAG that would need too many boxes is not drawn", () => {
  expect(
    draw(
      1001,
      Array.from({ length: 1000 }, (_, node) => [node, node + 1]),
    ),
  ).toBeUndefined();
});
