# An example of the central policies. Every section is optional, and a file replaces all of the policies in service.
#
#   heptad config check configs/policies.yaml
#   heptad config apply configs/policies.yaml
#
# Runs that begin afterwards use them. Names of agents, tasks and tools are shell patterns, and "*" if left out.
# A rule overrides what the code says, and a later rule overrides an earlier one.

# When a run must stop.
limits:
  - set: {max_turns: 15, timeout_s: 600, max_reviews: 20}  # waiting for a person does not count as time
  - agent: support
    task: refund*
    set: {max_turns: 8, max_tokens: 50000, max_cost: 0.25}

# Rates, quotas, breakers and caches. They hold across all of a tool's replicas.
tools:
  - tool: get_order
    set: {rate_per_s: 200, minutes_ttl_s: 30}
  - tool: refund
    set:
      quota_per_day: 1000
      breaker_timeouts: 3  # in a row
      breaker_failure_rate: 0.05
      degrade: [review]  # once the breaker has turned a call away, a person sees that conversation's later calls

# What to do when a call ends in a certain way: retry, fallback, skip, escalate or fail. None repeats an uncertain write.
# A changed set is first replayed over the archive, and must get 99.5% of its cases right.
handlers:
  - name: retry_locked_orders
    level: business  # or protocol, for timeouts and status codes; or meaning, for results that contradict others
    tool: get_order
    when: error != null && error.code == 'locked'
    then: retry

# For agents that have a memory.
memory:
  - agent: support
    set: {window_turns: 12}

# With "*", each tenant has these amounts to itself.
quotas:
  - tenant: "*"
    queued_runs: 50000
  - tenant: trial
    requests_per_s: 5
    running_runs: 10
    tokens_per_day: 1000000

# Inputs that match are refused, or with `then: strip` have the match taken out.
guards:
  - name: private_keys
    pattern: "-----BEGIN [A-Z ]*PRIVATE KEY-----"

# Card and national ID numbers are always hidden in answers. These are hidden too.
redaction:
  phones: true
  words: [Project Nightjar]

monitoring:
  goal_rate: [0.95, 0.8]  # slightly off, and critical
  keep_runs_days: 180
  keep_audit_days: 180

# Told of each review that opens, and of alerts. ${NAME} is a variable of the environment in which the file is applied.
# webhooks:
#   - url: https://hooks.example.com/heptad
#     secret: ${REVIEW_WEBHOOK_SECRET}
