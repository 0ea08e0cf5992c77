-- Replaces buckets of format 1 or 2, which are hashes, with the pages that the caller has encoded from them.
-- No client changes those hashes any more, so a page is current for as long as its hashes exist.
--   KEYS[first_key_index] onwards   three keys for each bucket: its page and its two hashes
--   ARGV[3] onwards                 one page for each bucket
-- Request: periods (one), first_key_index. Payload: false.
local shard = require("shard")
local common = require("common")
local periods = require("period")
local buckets = require("buckets")

-- It marks an empty bucket as migrated. Readers accept only the lengths of size classes, and 10 is the least.
local EMPTY_PAGE = string.rep("\0", 10)

if shard.is_redefined() then
  return common.reject_request("redefined")
end

local period = periods.open_period(shard.request.periods[1])
if period.state.migration_cursor and not period.state.drop_cursor then
  for index = 0, #ARGV - 3 do
    local first = shard.request.first_key_index + 3 * index
    local key, short_key, long_key = unpack(KEYS, first, first + 2)
    if buckets.is_unmigrated(period, key) then
      -- Without hashes, the bucket was empty or has been migrated and emptied since the caller read it.
      local has_hashes = redis.call("UNLINK", short_key, long_key) > 0
      redis.call("SET", key, has_hashes and ARGV[3 + index] or EMPTY_PAGE)
    end
  end
  periods.store_state(period)
end
return periods.build_reply("ok", { period })
