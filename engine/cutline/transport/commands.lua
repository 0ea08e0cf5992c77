-- Checks which commands the server has, and which of them the caller's ACL user may run.
--   KEYS[1]  a key under the caller's prefix, which is never accessed
--   ARGV     pairs of a command and its minimum arity
-- Reply: for each command, "allowed", "denied" or "unknown".
local results = {}
for i = 1, #ARGV, 2 do
  -- Pass the full arity, because Redis 7.0 and Valkey crash if the check is given too few arguments.
  local arguments = { ARGV[i] }
  for index = 2, tonumber(ARGV[i + 1]) do
    arguments[index] = KEYS[1]
  end
  local is_known, allowed = pcall(redis.acl_check_cmd, unpack(arguments))
  results[#results + 1] = not is_known and "unknown" or allowed and "allowed" or "denied"
end
return results
