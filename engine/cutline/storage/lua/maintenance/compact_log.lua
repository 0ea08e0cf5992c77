-- Stores the result of a log compaction. A client that crashes before this script has changed nothing.
-- Keys and arguments: see shard.lua and compaction.lua. Request: periods (one), and the fields of
-- compaction.lua.
-- Payload: true, or false if another client compacted the log first.
local shard = require("shard")
local common = require("common")
local periods = require("period")
local compaction = require("compaction")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local period = periods.open_period(shard.request.periods[1])
local is_stored = compaction.store_summary(period)
if is_stored then
  periods.store_state(period)
end
return periods.build_reply("ok", { period }, is_stored)
