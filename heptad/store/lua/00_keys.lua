#!lua flags=allow-oom
-- One script serves a batch of operations on one partition. Each is atomic and safe to resend, and none looks
-- inside a payload. Accepted runs may use memory past Redis's limit; admission stops well before it.

local prefix = KEYS[1] -- heptad:FORMAT:{PARTITION}:
local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Every key. A `run` is TENANT:ID, a `conversation` TENANT:HASH, and a `pool` the instances of one app's agent.
local function header(run) return prefix .. 'run:' .. run end -- hash
local function journal(run) return prefix .. 'journal:' .. run end -- JSON lines
local function mail(run) return prefix .. 'mail:' .. run end -- list of inputs from outside
local function draft(run) return prefix .. 'draft:' .. run end -- a model call's position, and its text so far
local function used_id(run) return prefix .. 'id:' .. run end -- digest of a request that has no header here
local function conversation(name) return prefix .. 'conversation:' .. name end -- hash, with its turns by number
local function line(name) return prefix .. 'line:' .. name end -- list of its runs that wait their turn
local function lanes(pool) return prefix .. 'lanes:' .. pool end -- set of DEPLOYMENT:TENANT with runs queued
local function queue(pool, lane) return prefix .. 'queue:' .. pool .. ':' .. lane end -- sorted set
local function instances(deployment) return prefix .. 'instances:' .. deployment end -- by expiry
local function owned(owner) return prefix .. 'owned:' .. owner end -- hash of run to token
local function last_claim(owner) return prefix .. 'claim:' .. owner end -- the turn of its latest claim
local function unread(owner) return prefix .. 'unread:' .. owner end -- set of its runs that have mail
local function live(tenant) return prefix .. 'live:' .. tenant end -- runs not yet archived, by time
local function inbox(tenant) return prefix .. 'inbox:' .. tenant end -- open reviews, by time
local function registry(name) return prefix .. 'registry:' .. name end -- hash
local function meter(name) return prefix .. 'meter:' .. name end -- hash: a rate, a quota or a breaker
local function quota_today(name) return meter('quota:' .. name .. ':' .. math.floor(now / 86400000)) end
local function reservation(run) return prefix .. 'reservation:' .. run end -- hash of its locks and unspent quotas
local function lock(tenant, name) return prefix .. 'lock:' .. tenant .. ':' .. name end -- the run that holds it
local function cache(name) return prefix .. 'cache:' .. name end
local function rehearsals(deployment) return prefix .. 'rehearsals:' .. deployment end -- list of runs
local function job_report(id) return prefix .. 'job:' .. id end -- hash
local LEASES = prefix .. 'leases' -- instances, executors and gateways, by expiry
local HELD = prefix .. 'held' -- deployments and gateways that some process wants, by expiry
local TIMERS = prefix .. 'timers' -- parked runs, by when they wake
local ENDED = prefix .. 'ended' -- runs for the archiver
local OUTBOX = prefix .. 'outbox' -- reviews to announce by webhook, by when
local QUEUED = prefix .. 'queued' -- hash of tenant to runs that have not started

-- An id stays known this long after its run has gone to the archive, which closes the gap between checking the two.
local ID_GRACE_MS = 60000
local ENDS = { succeeded = true, failed = true, cancelled = true }

local ops = {}
local pools_to_wake, settled = {}, {}

local function tenant_of(run) return string.match(run, '^[^:]*') end
local function int(number) return string.format('%d', number) end -- Lua would print 14 digits
local function alive(set, member) return (tonumber(call('ZSCORE', set, member)) or 0) > now end
