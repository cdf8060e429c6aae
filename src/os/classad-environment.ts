import { UserError } from "../base/errors.ts";
import { type Environment, SYSTEM_ENVIRONMENT, type UserMapSource, userMapper } from "../languages/classad/index.ts";
import { decodeUserText } from "../languages/text.ts";
import { includeHost } from "./includes.ts";
import { accountByName } from "./system.ts";

interface Knobs {
  get(name: string): string | undefined;
  list(name: string): string[];
}

const MAX_REMEMBERED_HOMES = 10_000;

/**
 * Gives expressions the real clock, this machine's accounts, and the user maps that the `subsystems` are configured with.
 * The maps are read here, so that a faulty one is reported at once and evaluation never touches a file.
 */
export function classAdEnvironment(config: Knobs, subsystems = ["TOOL"]): Environment {
  const homes = new Map<string, string | undefined>();
  return {
    ...SYSTEM_ENVIRONMENT,
    homeOf(user) {
      // Asking may mean a call to a directory server.
      if (homes.size > MAX_REMEMBERED_HOMES) homes.clear();
      if (!homes.has(user)) homes.set(user, user.includes("\0") ? undefined : accountByName(user)?.home);
      return homes.get(user);
    },
    mapUser: userMapper(subsystems.flatMap((subsystem) => readUserMaps(config, subsystem))),
  };
}

export function readUserMaps(config: Knobs, subsystem: string): UserMapSource[] {
  return config.list(`${subsystem}_CLASSAD_USER_MAP_NAMES`).map((name) => readUserMap(config, name));
}

function readUserMap(config: Knobs, name: string): UserMapSource {
  const [fileKnob, dataKnob] = [`CLASSAD_USER_MAPFILE_${name}`, `CLASSAD_USER_MAPDATA_${name}`];
  const file = config.get(fileKnob);
  if (file === undefined) return { name, text: config.get(dataKnob) ?? "", file: dataKnob };
  const bytes = includeHost.read(file);
  if (bytes) return { name, text: decodeUserText(bytes, file), file };
  throw new UserError({
    code: "bad-user-map",
    problem: `${fileKnob} names ${file}, which does not exist`,
    cure: "create the file, or correct the knob",
  });
}
