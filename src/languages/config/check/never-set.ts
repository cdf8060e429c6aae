import { lowerCaseSet } from "./finding.ts";

/** Attributes that HTCondor's daemons put in ads, and Kuntur's do not. */
export const NEVER_SET = {
  slot: `
    ActivationRequests AddressV1 AuthenticatedIdentity AuthenticationMethod CanHibernate ClaimEndTime ClaimRequests CpuBusy
    CpuBusyTime CpuBusyValue CpuIsBusy DockerCachedImageSizeMb HardwareAddress HasIOProxy HasJava HasMPI HasSshd HasVM
    HibernationLevel HibernationState HibernationSupportedStates IsWakeAble IsWakeEnabled LastFetchWorkCompleted
    LastFetchWorkSpawned LastPeriodicCheckpoint MachineLastMatchTime MaxClaimTime NextFetchWorkDelay OfflineUniverses
    PreemptingOwner PreemptingRank PreemptingUser PrivateNetworkName RemoteProject SlotBrokenCode SlotBrokenReason
    StartdIpAddr SubnetMask TimeToLive Unhibernate`,
  job: `
    AuthTokenGroups AuthTokenId AuthTokenIssuer AuthTokenScopes AuthTokenSubject GridJobId GridJobStatus IOWait LastRemotePool
    LastShadowException NumJobCoolDowns NumShadowExceptions ProportionalSetSizeKb RemotePool X509UserProxyEmail
    X509UserProxyExpiration X509UserProxyFirstFQAN X509UserProxyFQAN X509UserProxySubject X509UserProxyVOName`,
};

const KEYS = {
  slot: lowerCaseSet(NEVER_SET.slot.trim().split(/\s+/)),
  job: lowerCaseSet(NEVER_SET.job.trim().split(/\s+/)),
};

export function isNeverSet(holder: "slot" | "job", name: string): boolean {
  return KEYS[holder].has(name.toLowerCase());
}
