-- Runs one step of removing players from every period, for another region's bans and erasures. See
-- player_removal.lua.
-- Keys and arguments: see shard.lua. Request:
--   periods, hashes, spare_splits   as in apply_changes.lua
--   overrides     a list of {region, number, encoded id, hash, names of the periods to clear in this step}
--   after, up_to  the step covers the stored periods whose names are above `after` and at most `up_to`, in
--                 byte order. Both are "" in the first step, which runs before the caller lists the periods.
-- Payload: {cleanup_due, for each override the set of periods that its player has entered since the first
-- step}.
local shard = require("shard")
local common = require("common")
local replica = require("replica")
local overrides = require("overrides")
local player_removal = require("player_removal")
local outbox = require("outbox")
local order = require("order")

local request = shard.request
local ENCODED_ID, HASH, PERIOD_NAMES = 3, 4, 5
local LAST_PERIOD, ENTERED_PERIODS = 1, 2
local open_periods, periods_by_name, rejection = replica.open_periods()
local blocking_status = not rejection and replica.get_blocking_status()
if rejection or blocking_status then
  return rejection or common.reject_request(blocking_status)
end

-- An override that another relay has already applied has no progress, and is skipped.
local progresses = {}
for index, override in ipairs(request.overrides) do
  if not overrides.is_applied(override) then
    local progress = player_removal.get_progress(override[ENCODED_ID], override)
      or request.up_to == "" and { "", {} }
    if not progress or order.is_bytes_less(progress[LAST_PERIOD], request.after) then
      -- A failover has lost an earlier step.
      return common.reject_request("periods")
    end
    progresses[index] = progress
  end
end

shard.outbox = outbox
local entered_periods = {}
for index, override in ipairs(request.overrides) do
  local progress, encoded_id = progresses[index], override[ENCODED_ID]
  if progress and not order.is_bytes_less(request.up_to, progress[LAST_PERIOD]) then
    for _, name in ipairs(override[PERIOD_NAMES]) do
      replica.delete_score(periods_by_name[name], override[HASH], encoded_id)
    end
    player_removal.set_progress(encoded_id, override, { request.up_to, progress[ENTERED_PERIODS] })
  end
  entered_periods[index] = progress and progress[ENTERED_PERIODS] or {}
end
outbox.flush_entry()
return replica.save_and_reply(open_periods, #request.overrides, entered_periods)
