import { lowerCaseSet } from "./finding.ts";

/** Attributes that HTCondor's daemons put in ads, and Kuntur's do not. */
const NEVER_SET = {
  slot: `
    ActivationRequests AddressV1 AuthenticatedIdentity AuthenticationMethod CanHibernate CgroupEnforced ClaimEndTime
    ClaimRequests CpuBusy CpuBusyTime CpuBusyValue CpuIsBusy DeviceGPUsAverageUsage DeviceGPUsMemoryPeakUsage
    DockerCachedImageSizeMb HardwareAddress HasIOProxy HasJava HasMPI HasVM HibernationLevel HibernationState
    HibernationSupportedStates IsEnforcingDiskUsage IsWakeAble IsWakeEnabled JobBusyTimeAvg JobBusyTimeCount
    JobBusyTimeMax JobBusyTimeMin JobDurationAvg JobDurationCount JobDurationMax JobDurationMin LastFetchWorkCompleted
    LastFetchWorkSpawned LastPeriodicCheckpoint MachineLastMatchTime MaxClaimTime NextFetchWorkDelay OfflineUniverses
    PreemptingOwner PreemptingRank PreemptingUser PrivateNetworkName RecentJobBusyTimeAvg RecentJobBusyTimeCount
    RecentJobBusyTimeMax RecentJobBusyTimeMin RecentJobDurationAvg RecentJobDurationCount RecentJobDurationMax
    RecentJobDurationMin RecentJobPreemptions RecentJobRankPreemptions RecentJobStarts RecentJobUserPrioPreemptions
    RemoteProject SingularityUserNamespaces SlotBrokenCode SlotBrokenReason StartdIpAddr SubnetMask TimeToLive
    TotalClaimSuspendTime TotalMachineDrainingBadput TotalMachineDrainingUnclaimedTime Unhibernate`,
  job: `
    AuthTokenGroups AuthTokenId AuthTokenIssuer AuthTokenScopes AuthTokenSubject CumulativeTransferTime
    FirstJobMatchDate GridJobId GridJobStatus InitialWaitDuration IOWait JobDisconnectedDate LastRejMatchTime
    LastRemotePool LastShadowException NumInputTransferStarts NumJobCoolDowns NumJobReconnects NumOutputTransferStarts
    NumShadowExceptions NumVacatesByReasonPreExecution NumVacatesPreExecution ProportionalSetSizeKb
    RecentBlockReadKbytes RecentBlockReads RecentBlockWriteKbytes RecentBlockWrites RemotePool StderrMtime StdoutMtime
    TotalJobReconnectAttempts TransferInQueued TransferOutQueued TransferQueued TransferringOutput X509UserProxyEmail
    X509UserProxyExpiration X509UserProxyFirstFQAN X509UserProxyFQAN X509UserProxySubject X509UserProxyVOName`,
};

const KEYS = {
  slot: lowerCaseSet(NEVER_SET.slot.trim().split(/\s+/)),
  job: lowerCaseSet(NEVER_SET.job.trim().split(/\s+/)),
};

export function isNeverSet(holder: "slot" | "job", name: string): boolean {
  return KEYS[holder].has(name.toLowerCase());
}
