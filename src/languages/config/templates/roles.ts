import { append, type Category, rest, type Template, word } from "./template.ts";

const joinPool = (role: string) => (host?: string) =>
  `
  ${word(host) && `CONDOR_HOST = ${host}`}
  use SECURITY : get_htcondor_idtokens
  use ROLE : ${role}`;

export const ROLES: Category = {
  CentralManager: () => append("DAEMON_LIST", "COLLECTOR NEGOTIATOR"),
  Execute: () => append("DAEMON_LIST", "STARTD"),
  Submit: () => append("DAEMON_LIST", "SCHEDD"),
  Personal: () => `
    CONDOR_HOST = 127.0.0.1
    COLLECTOR_HOST = $(CONDOR_HOST):0
    DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR STARTD SCHEDD
    RunBenchmarks = 0`,
  get_htcondor_central_manager: joinPool("CentralManager"),
  get_htcondor_execute: joinPool("Execute"),
  get_htcondor_submit: (host) => `${joinPool("Submit")(host)}\n${append("ALLOW_WRITE", "*")}`,
};

const ADMIT_FLOCKING = `
  ALLOW_NEGOTIATOR_SCHEDD = $(ALLOW_NEGOTIATOR) $(FLOCK_NEGOTIATOR_HOSTS)
  ALLOW_READ_COLLECTOR = $(ALLOW_READ) $(FLOCK_FROM)
  ALLOW_READ_STARTD = $(ALLOW_READ) $(FLOCK_FROM)
  ALLOW_WRITE_COLLECTOR = $(ALLOW_WRITE) $(FLOCK_FROM)
  ALLOW_WRITE_STARTD = $(ALLOW_WRITE) $(FLOCK_FROM)`;

const trust = (manager: string, thisMachine: string): string => `
  ALLOW_READ = *
  ALLOW_WRITE = ${thisMachine}
  ALLOW_DAEMON = ${thisMachine}
  ALLOW_ADMINISTRATOR = ${manager}
  ALLOW_NEGOTIATOR = ${manager}
  ${ADMIT_FLOCKING}`;

/** `poolPassword` is the identity of whoever knows the pool's password. */
const recommended =
  (model: string, poolPassword: string, optional: readonly string[]): Template =>
  (service, firstAdministrator, ...administrators) => {
    const daemons = `${word(service, "condor")}@* ${poolPassword}`;
    return `
      use SECURITY : Strong
      ${optional.map((feature) => `SEC_${feature} = OPTIONAL`).join("\n")}
      ALLOW_READ = *
      ALLOW_WRITE = *
      ALLOW_DAEMON = ${daemons}
      ALLOW_NEGOTIATOR = ${daemons}
      ALLOW_ADMINISTRATOR = ${daemons} ${word(firstAdministrator, "root@*")} ${rest(administrators)}
      SECURITY_MODEL = ${model}`;
  };

const recommendedSince24 = recommended("24.0", "condor@password", ["READ_AUTHENTICATION", "CLIENT_AUTHENTICATION"]);

export const SECURITY_MODELS: Category = {
  With_Authentication: () => `
    SEC_DEFAULT_AUTHENTICATION = required
    SEC_DEFAULT_INTEGRITY = required`,
  Strong: () => `
    use SECURITY : With_Authentication
    SEC_DEFAULT_ENCRYPTION = required`,
  Host_Based: () => `
    ${trust("$(CONDOR_HOST)", "$(FULL_HOSTNAME) $(IPV4_ADDRESS) $(IPV6_ADDRESS)")}
    LEGACY_ALLOW_SEMANTICS = true`,
  User_Based: () => `
    use SECURITY : With_Authentication
    if $(CondorIsAdmin:true)
      authuser = $(authuser:condor)
    else
      authuser = $(authuser:$(USERNAME))
    endif
    ${trust("$(authuser)@$(CONDOR_HOST)", "$(authuser)@$(FULL_HOSTNAME) $(authuser)@$(IP_ADDRESS)")}`,
  FIPS: () => `
    use SECURITY : Strong
    FIPS = True
    SEC_DEFAULT_CRYPTO_METHODS = AES`,
  Recommended: recommendedSince24,
  Recommended_v9_0: recommended("9.0", "condor_pool@*", ["READ_AUTHENTICATION", "READ_ENCRYPTION", "READ_INTEGRITY"]),
  Recommended_v24_0: recommendedSince24,
  get_htcondor_idtokens: () => `
    use SECURITY : Strong
    TRUST_DOMAIN = $(CONDOR_HOST)
    SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS, FS
    SEC_READ_AUTHENTICATION_METHODS = IDTOKENS, FS, ANONYMOUS
    SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS, FS, ANONYMOUS
    ALLOW_READ = *
    ALLOW_WRITE = condor@$(TRUST_DOMAIN)
    ALLOW_DAEMON = condor@$(TRUST_DOMAIN)
    ALLOW_NEGOTIATOR = condor@$(TRUST_DOMAIN)
    ALLOW_ADMINISTRATOR = root@* condor@$(TRUST_DOMAIN)`,
};
