-- Returns a page of the exact tier.
-- Keys and arguments: see shard.lua. Request: periods (one), count, with_end_counts, and either the index
-- `start` or `after`, a {sort value, member}.
-- Payload: {shard counts, top_version, the exact cutoff, the first index, {member, sort value as text, ...},
-- the rank counts of the first and the last row, incarnation, change_count}.
local order = require("order")
local periods = require("period")
local rank_counts = require("rank_counts")

return periods.run_read(function(period, request)
  local state, start, after = period.state, request.start, request.after
  if after then
    local index, present =
      order.find_index(period.tier_key, after[2], order.get_tie_range(period.tier_key, after[1]))
    start = present and index + 1 or index
  end
  local entries = redis.call("ZRANGE", period.tier_key, start, start + request.count - 1, "WITHSCORES")
  local end_counts, last = {}, #entries
  if request.with_end_counts and last > 0 then
    end_counts[1] = rank_counts.count_at_key(period, tonumber(entries[2]), entries[1], true)
    end_counts[2] = rank_counts.count_at_key(period, tonumber(entries[last]), entries[last - 1], true)
  end
  local cutoff, incarnation = { state.exact_cutoff, state.exact_member }, periods.get_incarnation(period)
  return {
    rank_counts.get_shard_counts(period),
    state.top_version,
    cutoff,
    start,
    entries,
    end_counts,
    incarnation,
    state.change_count,
  }
end)
