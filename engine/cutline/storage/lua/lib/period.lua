-- Decodes and stores the full state of one period on one shard, and determines which maintenance task is due.
-- A cutoff is a (sort value, member) pair. A write that sorts before the admission cutoff enters the tier,
-- and every player before the exact cutoff is in the tier. The two cutoffs differ only during a refill.
local shard = require("shard")
local common = require("common")
local header = require("header")
local log = require("log")

local periods = { EMPTY_LOG_CHECKSUM = struct.pack("<d", 2 ^ 60) }
local rules, INFINITY = shard.rules, math.huge
local IN_HEADER = {
  player_count = true,
  fraction_count = true,
  log_bytes = true,
  change_count = true,
  log_checksum = true,
  bucket_count = true,
  tier_size = true,
  stride = true,
  admission_cutoff = true,
  exact_cutoff = true,
  top_cutoff = true,
}
-- A summary exceeds this band count when the distribution has drifted, and may then need a rebuild.
local MAX_BANDS = 12000

-- Adds the fields of the MessagePack map that follows the header to `period.state`, and returns that state.
function periods.decode_full_state(period)
  if period.is_fully_decoded then
    return period.state
  end
  local state = period.state
  if state then
    local stored_map = cmsgpack.unpack(string.sub(period.stored_state, header.BYTES + 1))
    if string.byte(period.stored_state) < header.FORMAT then
      stored_map = require("old_state").rename_fields(stored_map)
    end
    for name, value in pairs(stored_map) do
      state[name] = value
    end
  else
    -- A state of format 1 has the same fields and no header. Its sketches need migrate_period.lua.
    state = period.stored_state and require("old_state").rename_fields(cmsgpack.unpack(period.stored_state))
      or {
        player_count = 0,
        fraction_count = 0,
        tier_size = 0,
        bucket_count = 1,
        change_count = 0,
        top_version = 0,
        top_cutoff = INFINITY,
        admission_cutoff = INFINITY,
        admission_member = "",
        exact_cutoff = INFINITY,
        exact_member = "",
      }
    state.log_bytes, state.log_checksum, state.stride = 0, periods.EMPTY_LOG_CHECKSUM, 0
    state.needs_migration = (state.live or state.next) and true
  end
  if period.stored_state and string.byte(period.stored_state) ~= header.FORMAT then
    -- The records of formats 1 and 2 are in hashes. See migrate_buckets.lua.
    state.migration_cursor = 0
  end
  period.state, period.is_fully_decoded, period.tier_key = state, true, period.key_prefix .. "tier"
  return state
end

function periods.open_period(assumptions)
  local period = header.open_period(assumptions)
  periods.decode_full_state(period)
  return period
end

function periods.get_tier_capacity(state)
  return rules.tier_capacity + (state.extra_capacity or 0)
end

-- Returns the most urgent task that is due, or false, and that task's cursor.
function periods.get_due_task(state)
  local live, player_count = state.live, state.player_count
  if state.drop_cursor or state.drop_plan then
    return "drop", 0
  elseif state.needs_migration then
    return "upgrade", 0
  elseif state.tier_size > periods.get_tier_capacity(state) then
    return "trim", 0
  elseif rules.track and player_count > header.get_split_threshold(state.bucket_count) then
    return "grow", 0
  elseif state.stores_assignments then
    return state.migration_cursor and "migrate" or false, state.migration_cursor or 0
  elseif state.repairing then
    return "repair", state.rebuild_cursor
  elseif state.refill_cursor then
    return "refill", state.refill_cursor
  elseif
    rules.track
    and player_count > state.tier_size
    and state.tier_size < rules.refill_threshold + (state.extra_capacity or 0)
    and not state.miscounted
  then
    return "refill", 0
  elseif state.segment_refill_cursor and state.segment_refill_cursor < 2 ^ 52 then
    return "segment refill", state.segment_refill_cursor
  elseif state.rebuild_cursor then
    return "rebuild", state.rebuild_cursor
  elseif state.migration_cursor then
    return "migrate", state.migration_cursor
  end
  local needs_rebuild = live
    and rules.track
    and (
      live.max_bounds_width > math.max(64, player_count / 1000)
      or (live.band_count > MAX_BANDS and live.retired_count > player_count)
      or (live.stride > 1 and live.sample_size * 8 < rules.max_sample_size)
    )
  return needs_rebuild and "tighten" or false, 0
end

-- Returns the values with which the client refreshes its PeriodShard: {bucket count, rebuilding, empty,
-- admission cutoff, the generation whose log is due for compaction, whether the segment log is due for
-- partitioning, task, cursor}. With `is_writer`, the live log is reported only if this call must compact it.
function periods.build_update(period, is_writer)
  local state, limit =
    period.state, log.get_compaction_threshold(period.state.player_count - period.state.tier_size)
  local generation_to_compact = (period.compaction_due or (not is_writer and state.log_bytes >= limit))
    and "live"
  generation_to_compact = generation_to_compact
    or (state.next and not state.needs_migration and state.next.log_bytes >= limit and "next")
  local rebuilding, is_empty = state.rebuild_cursor ~= nil, state.player_count == 0
  local partition_due = period.partition_due or false
  return {
    state.bucket_count,
    rebuilding,
    is_empty,
    state.admission_cutoff,
    generation_to_compact or false,
    partition_due,
    periods.get_due_task(state),
  }
end

-- Returns the packed reply {status, {update}, payload}, with one update for each of `open_periods`.
function periods.build_reply(status, open_periods, payload)
  local updates = {}
  for i = 1, #open_periods do
    periods.decode_full_state(open_periods[i])
    updates[i] = periods.build_update(open_periods[i])
  end
  return cmsgpack.pack({ status, updates, payload or false })
end

function periods.is_restoring(state)
  return state.lock_owner and string.sub(state.lock_owner, 1, #"restore:") == "restore:"
end

-- Returns whether the caller must first migrate the period's sketches, or a bucket that it has declared.
function periods.is_outdated(period)
  local state = period.state
  if state.migration_cursor and rules.track and not state.drop_cursor then
    for _, key in ipairs(KEYS) do
      if require("buckets").is_unmigrated(period, key) then
        return true
      end
    end
  end
  return state.needs_migration
end

-- Returns the status that makes a read wait or fail, or false. Only a request with `allow_restoring` may read
-- a partly restored period.
function periods.get_blocking_status(period)
  local state = period.state
  -- While a drop has reached only some shards, the sum of their counts would cover only part of the period.
  if periods.is_outdated(period) then
    return "outdated"
  elseif state.repairing or (state.drop_plan and state.drop_cursor) then
    return "repairing"
  end
  return not shard.request.allow_restoring and periods.is_restoring(state) and "restoring"
end

-- Runs a read of the request's one period. `build_payload` returns nil if the declared keys are stale.
function periods.run_read(build_payload)
  if shard.is_redefined() then
    return common.reject_request("redefined")
  end
  local period = periods.open_period(shard.request.periods[1])
  local blocking_status = periods.get_blocking_status(period)
  if blocking_status then
    return periods.build_reply(blocking_status, { period })
  end
  local payload = build_payload(period, shard.request)
  return periods.build_reply(payload and "ok" or "stale_keys", { period }, payload)
end

-- Returns the number that distinguishes this period from an earlier or later one of the same name, or false
-- if the period does not exist.
function periods.get_incarnation(period)
  return period.stored_state and not period.state.drop_cursor and (period.state.incarnation or 0)
end

-- Returns the header's flag: 0 if reads and writes need only the header, 1 if only reads do, and otherwise 2.
local function compute_flag(state)
  if
    state.repairing
    or state.drop_cursor
    or state.drop_plan
    or state.needs_migration
    or state.migration_cursor
    or periods.is_restoring(state)
  then
    return 2
  end
  local due = periods.get_due_task(state)
  return (state.closed or (due and due ~= "tighten")) and 1 or 0
end

function periods.store_state(period)
  local state, rest = period.state, {}
  if not period.stored_state then
    state.incarnation = common.get_time_us()
  end
  for name, value in pairs(state) do
    if not IN_HEADER[name] then
      rest[name] = value
    end
  end
  local packed = struct.pack(
    header.STRUCT_FORMAT,
    header.FORMAT,
    compute_flag(state),
    state.player_count,
    state.fraction_count,
    state.log_bytes,
    state.change_count,
    state.log_checksum,
    state.bucket_count,
    state.tier_size,
    state.live and state.live.stride or 0,
    state.admission_cutoff,
    state.exact_cutoff,
    state.top_cutoff
  )
  redis.call("SET", period.key_prefix .. "state", packed .. cmsgpack.pack(rest))
  if not period.stored_state then
    redis.call("SADD", shard.key_prefix .. "periods", period.name)
    if require("rules").retain then
      -- A new period can make an old one exceed `retain`. The flag stays set until a writer has dropped it.
      redis.call("HSET", shard.key_prefix .. "writers", "tidy", "1")
      shard.cleanup_due = true
    end
  end
end

return periods
