import { randomUUID } from "node:crypto";
import { UserError } from "../../base/errors.ts";
import { getOrAdd } from "../../base/maps.ts";

/**
 * What an agent shows an access point to get at the sandboxes of its runs. Each is for one machine at one access point,
 * so an access point learns nothing that would serve at another, and lasts as long as the machine's link.
 */
export class Tickets {
  private readonly byMachine = new Map<string, { token?: string; byAccessPoint: Map<string, string> }>();

  issue(machine: string, token: string | undefined, accessPoint: string): string {
    const { byAccessPoint } = getOrAdd(this.byMachine, machine, () => ({ token, byAccessPoint: new Map() }));
    return getOrAdd(byAccessPoint, accessPoint, randomUUID);
  }

  /** Throws unless the ticket is the machine's. Returns the id of the machine's token, if it has one. */
  check(machine: string, accessPoint: string, ticket: string): string | undefined {
    const issued = this.byMachine.get(machine);
    if (issued?.byAccessPoint.get(accessPoint) === ticket) return issued.token;
    throw new UserError({ code: "wrong-ticket", problem: "the ticket has lapsed, or the run is another machine's" });
  }

  withdraw(machine: string): void {
    this.byMachine.delete(machine);
  }
}
