-- Adds anonymous scores to an untracked period, by storing a compaction whose summary already counts them.
-- Keys, arguments and request: as for compact_log.lua, and:
--   writer, sequence, sent   the id of this write. See writers.lua.
--   player_count, fraction_count, best_sort_value   the number of new scores, how many are not integers, and
--                                                   the best
-- Payload: true, or false if another client compacted the log first or some score belongs in the tier.
local shard = require("shard")
local common = require("common")
local periods = require("period")
local compaction = require("compaction")
local tier = require("tier")
local writers = require("writers")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request = shard.request
local period = periods.open_period(request.periods[1])
local state = period.state

local status, result = writers.check_write(request.writer, request.sequence, request.sent)
if status == "expired" or (status == "resent" and not result) then
  return common.reject_request("expired")
elseif status == "new" then
  if state.closed or state.drop_cursor or state.drop_plan then
    return common.reject_request("closed")
  elseif state.player_count + request.player_count >= 2 ^ 31 then
    return common.reject_request("shard_full")
  end
  result = request.best_sort_value >= state.admission_cutoff and compaction.store_summary(period) and 1 or 0
  if result == 1 then
    state.player_count, state.fraction_count =
      state.player_count + request.player_count, state.fraction_count + request.fraction_count
    period.top_changed = request.best_sort_value <= state.top_cutoff
    tier.save_period(period)
  end
end
writers.record_result(request.writer, request.sequence, result)
return periods.build_reply("ok", { period }, result == 1)
