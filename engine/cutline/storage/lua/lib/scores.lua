-- Keeps every player of a period counted in exactly one place: the exact tier, or the log and its summary.
-- Players who are in the tier or the sample, or may enter either, are handled by tier_transition.lua.
local shard = require("shard")
local header = require("header")
local log = require("log")

local scores = {}
local INFINITY, pack = math.huge, struct.pack

-- Replaces a player's score, and returns whether the new one entered the tier. Either sort value may be
-- false. `old_record` is false for a score that an untracked board only counted.
function scores.replace_score(period, hash, encoded_id, old_sort_value, old_record, sort_value, record)
  local state, from, to = period.state, old_sort_value or INFINITY, sort_value or INFINITY
  if not (old_sort_value and sort_value) then
    state.player_count = state.player_count + (sort_value and 1 or -1)
  end
  local fraction_delta = ((sort_value and sort_value % 1 ~= 0) and 1 or 0)
    - ((old_sort_value and old_sort_value % 1 ~= 0) and 1 or 0)
  -- A repair counts the fractions ahead of its cursor itself.
  if fraction_delta ~= 0 and not (state.repairing and hash >= state.rebuild_cursor) then
    state.fraction_count = state.fraction_count + fraction_delta
  end
  if
    from > state.admission_cutoff
    and to > state.admission_cutoff
    and hash % state.stride > 0
    and not state.rebuild_cursor
  then
    local entries = period.log_entries or {}
    entries[#entries + 1], period.log_entries = pack("<dd", from, to), entries
    return false
  end
  return require("tier_transition").replace_score(
    period,
    hash,
    encoded_id,
    old_sort_value,
    old_record,
    sort_value,
    record
  )
end

-- Stores a script's changes to a period. A tier over its capacity demotes up to `max_demotions` players.
function scores.save_period(period, max_demotions)
  local state = period.state
  local needs_split = state.player_count > header.get_split_threshold(state.bucket_count)
    and shard.rules.track
  if period.is_fully_decoded or needs_split or state.player_count == state.tier_size then
    require("period").decode_full_state(period)
    return require("tier").save_period(period, max_demotions)
  end
  log.flush_entries(period)
  state.change_count = state.change_count + 1
  local header_part = pack(
    "<IIIdc8",
    state.player_count,
    state.fraction_count,
    state.log_bytes,
    state.change_count,
    state.log_checksum
  )
  redis.call("SETRANGE", period.key_prefix .. "state", "2", header_part)
end

return scores
