-- The arguments that every script on a shard receives.
--   KEYS[1]  the shard's revision key. Other keys are named after it, and the caller declares all of them.
--   ARGV[1]  the board's rules as the caller knows them, as consecutive MessagePack values.
--   ARGV[2]  the request, as a MessagePack map, or empty
-- Unless a script says otherwise, it replies {status, period updates, payload} in MessagePack, which keeps
-- every digit of a double.
-- stylua: ignore
local revision, epoch_us, min_sort_value, max_sort_value, refill_threshold, tier_capacity, idempotency_window,
  packed_rare_rules, keep, ties, tie_prefix_bytes, max_sample_size, track, has_timestamps, tiebreak, journal,
  has_gain_limit, packed_segment_rules, regions = cmsgpack.unpack(ARGV[1])

local shard = {
  key_prefix = string.sub(KEYS[1], 1, -#"revision" - 1),
  rules = {
    revision = revision,
    epoch_us = epoch_us,
    min_sort_value = min_sort_value,
    max_sort_value = max_sort_value,
    refill_threshold = refill_threshold,
    tier_capacity = tier_capacity,
    idempotency_window = idempotency_window,
    -- The rules that few calls need. rules.lua unpacks them.
    packed_rare_rules = packed_rare_rules,
    --% if not is_prepared
    keep = keep,
    ties = ties,
    tie_prefix_bytes = tie_prefix_bytes,
    max_sample_size = max_sample_size,
    track = track,
    has_timestamps = has_timestamps,
    tiebreak = tiebreak,
    journal = journal,
    has_gain_limit = has_gain_limit,
    regions = regions,
    --% endif
  },
  --% if not is_prepared or has_key
  request = ARGV[2] == "" and {} or cmsgpack.unpack(ARGV[2]),
  -- An estimate of the microseconds spent. Loops stop at WORK_BUDGET, since a script cannot read a clock.
  work = 0,
  WORK_BUDGET = 5000,
  -- The server's time as the writer has estimated it, which saves most writes the TIME command.
  sent_us = false,
  cleanup_due = false,
  -- Still packed, or false on a board without segments. See segment_rules.lua.
  packed_segment_rules = packed_segment_rules,
  --% endif
}

-- Returns whether the board's definition has changed since the caller read it.
function shard.is_redefined()
  return redis.call("GET", KEYS[1]) ~= revision
end

return shard
