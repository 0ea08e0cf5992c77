-- Returns the rank counts of sort keys, which need not belong to this shard. See rank_counts.lua.
-- Keys and arguments: see shard.lua. Request: periods (one), sort_values, members.
-- Payload: {shard counts, the rank counts of each key}.
local periods = require("period")
local rank_counts = require("rank_counts")

return periods.run_read(function(period, request)
  local counts = {}
  for i, sort_value in ipairs(request.sort_values) do
    counts[i] = rank_counts.count_at_key(period, sort_value, request.members[i])
  end
  return { rank_counts.get_shard_counts(period), counts }
end)
